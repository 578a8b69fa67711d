dist_man_MANS = man/libtr.3 man/tr-mark.3
CLEANFILES += man/*.1 man/pages

# trtool writes the pages of section 1, and tells which there are, so a command brings its own.
if CAN_RUN
noinst_DATA = man/pages
man/pages: trtool$(EXEEXT)
	$(AM_V_GEN)$(MKDIR_P) man && rm -f man/*.1 && ./trtool help --format man >man/trtool.1
	$(AM_V_at)for command in `./trtool --complete | sed 1d | cut -f1`; do \
		./trtool help --format man $$command >man/trtool-$$command.1 || exit; \
	done; (cd man && ls *.1) >$@

install-data-local: man/pages
	$(MKDIR_P) '$(DESTDIR)$(mandir)/man1'
	$(INSTALL_DATA) man/*.1 '$(DESTDIR)$(mandir)/man1'
endif

install-data-hook:
	$(MKDIR_P) '$(DESTDIR)$(docdir)'
	$(INSTALL_DATA) $(srcdir)/docs/*.md '$(DESTDIR)$(docdir)'

uninstall-hook:
	rm -f '$(DESTDIR)$(mandir)/man1'/trtool.1 '$(DESTDIR)$(mandir)/man1'/trtool-*.1
	for page in $(srcdir)/docs/*.md; do rm -f '$(DESTDIR)$(docdir)'/"$${page##*/}"; done
