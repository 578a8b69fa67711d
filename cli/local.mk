bin_PROGRAMS = trtool
trtool_SOURCES = \
	cli/annotate.c cli/annotate.h \
	cli/archive.c \
	cli/browser/browser.c cli/browser/browser.h \
	cli/browser/draw.c cli/browser/keys.c cli/browser/pages.c cli/browser/state.h \
	cli/cache.c \
	cli/catalog.c cli/catalog.h \
	cli/commands.h \
	cli/check.c \
	cli/diff.c \
	cli/duel.c cli/duel.h \
	cli/export.c \
	cli/extract.c \
	cli/import.c \
	cli/info.c \
	cli/list.c \
	cli/main.c \
	cli/merge.c \
	cli/options.c cli/options.h \
	cli/reading.c cli/reading.h \
	cli/record.c \
	cli/recording.c cli/recording.h \
	cli/report.c \
	cli/script.c \
	cli/terminal.c cli/terminal.h \
	cli/top.c \
	cli/top_screen.c cli/top_screen.h \
	cli/top_session.c cli/top_session.h \
	cli/tui.c cli/tui.h

if TR_NAME
# Not among bin_PROGRAMS, whose rule would install it over a tr that is someone else's.
noinst_PROGRAMS = tr
tr_SOURCES = cli/commands.h cli/front_door.c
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
