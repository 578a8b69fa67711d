bin_PROGRAMS = trtool
trtool_SOURCES = \
	cli/main.c \
	cli/commands/annotate.c \
	cli/commands/archive.c \
	cli/commands/cache.c \
	cli/commands/cache_probes.c cli/commands/cache_probes.h \
	cli/commands/catalog.c cli/commands/catalog.h \
	cli/commands/check.c \
	cli/commands/diff.c \
	cli/commands/export.c \
	cli/commands/extract.c \
	cli/commands/import.c \
	cli/commands/info.c \
	cli/commands/list.c \
	cli/commands/list_events.c cli/commands/list_events.h \
	cli/commands/list_sites.c cli/commands/list_sites.h \
	cli/commands/merge.c \
	cli/commands/names.h \
	cli/commands/record.c \
	cli/commands/report.c \
	cli/commands/script.c \
	cli/commands/top.c \
	cli/common/options.c cli/common/options.h \
	cli/common/reading.c cli/common/reading.h \
	cli/common/recording.c cli/common/recording.h \
	cli/common/terminal.c cli/common/terminal.h \
	cli/help/complete.c \
	cli/help/help.c cli/help/help.h \
	cli/help/manual.c \
	cli/tui/top.c cli/tui/top.h \
	cli/tui/tui.c cli/tui/tui.h \
	cli/tui/browser/browser.c cli/tui/browser/browser.h \
	cli/tui/browser/draw.c \
	cli/tui/browser/keys.c \
	cli/tui/browser/panes.c \
	cli/tui/browser/state.h

if TR_NAME
# Not among bin_PROGRAMS, whose rule would install it over a tr that is someone else's.
noinst_PROGRAMS = tr
tr_SOURCES = cli/commands/names.h cli/front_door.c
tr_LDADD =

FRONT_DOOR = $(DESTDIR)$(bindir)/tr$(EXEEXT)
IS_FRONT_DOOR = grep -qs 'trtool front door' '$(FRONT_DOOR)'

install-exec-local: tr$(EXEEXT)
	$(MKDIR_P) '$(DESTDIR)$(bindir)'
	@if { test -e '$(FRONT_DOOR)' || test -h '$(FRONT_DOOR)'; } && ! $(IS_FRONT_DOOR); then \
		echo '$(FRONT_DOOR) is not ours and stays as it is; only trtool is installed.'; \
	else \
		$(INSTALL_PROGRAM_ENV) $(INSTALL_PROGRAM) tr$(EXEEXT) '$(FRONT_DOOR)'; \
	fi

uninstall-local:
	if $(IS_FRONT_DOOR); then rm -f '$(FRONT_DOOR)'; fi
else
AM_CPPFLAGS += -DPROGRAM='"trtool"'
endif
