AM_CPPFLAGS = -include $(top_builddir)/config.h -I$(top_srcdir) -I$(top_srcdir)/marker/include \
	$(DEPS_CFLAGS)
# The objects of the layers go into trtool and into libtr alike, hence -fPIC.
AM_CFLAGS = -std=gnu11 -pthread -fPIC -fvisibility=hidden -Wall -Wextra -Wshadow -Wformat=2 \
	-Wmissing-prototypes -Wstrict-prototypes -Wvla -Wno-missing-field-initializers $(WERROR)
AM_LDFLAGS = -Wl,--as-needed
ARFLAGS = cr
AR_FLAGS = cr
ACLOCAL_AMFLAGS = -I m4

# Each library comes before those that it uses.
LAYERS = libapp.a librecorder.a libagent.a libreader.a libprobe.a libdso.a libformat.a libbase.a
noinst_LIBRARIES = $(LAYERS)
LDADD = $(LAYERS) $(DEPS_LIBS) $(IBERTY_LIBS) -lm

EXTRA_DIST = LICENSE NEWS README.md docs scripts
doc_DATA = NEWS
CLEANFILES =

include base/local.mk
include format/local.mk
include dso/local.mk
include probe/local.mk
include marker/local.mk
include agent/local.mk
include recorder/local.mk
include reader/local.mk
include app/local.mk
include cli/local.mk
include completion/local.mk
include man/local.mk
include libtr/local.mk
include spec/local.mk
include tests/local.mk
include tests/fuzz/local.mk
include bench/local.mk
include debian/local.mk

dist-hook:
	find $(distdir) -name __pycache__ -prune -exec rm -rf {} +
