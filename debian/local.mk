EXTRA_DIST += debian/changelog debian/control debian/copyright debian/rules debian/source/format \
	debian/trtool.install \
	debian/libtr1.install debian/libtr1.symbols debian/libtr-dev.install \
	debian/libtr-mark1.install debian/libtr-mark1.symbols debian/libtr-mark-dev.install

# Debian's packages, built in deb/ from the release tarball, which is thereby tried as well.
.PHONY: deb
deb: dist
	rm -rf deb && mkdir deb && tar -C deb -xzf $(distdir).tar.gz
	cd deb/$(distdir) && MAKEFLAGS= dpkg-buildpackage --build=binary --no-sign

clean-local:
	rm -rf deb
