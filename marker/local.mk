lib_LTLIBRARIES = libtr-mark.la
libtr_mark_la_SOURCES = \
	format/mark_format.c \
	marker/blocks.c marker/blocks.h \
	marker/emit.c \
	marker/layout.c marker/layout.h \
	marker/output.c marker/output.h \
	marker/session.c marker/session.h \
	marker/tracepoint.c
# The static library is position-independent too, so that a plugin can have it built in.
libtr_mark_la_CFLAGS = $(AM_CFLAGS) -prefer-pic
# Threads' blocks and the handler for fork outlive any one plugin, so it is never unloaded.
libtr_mark_la_LDFLAGS = -version-info 1:0:0 -Wl,-z,nodelete \
	-Wl,--version-script=$(top_srcdir)/marker/libtr-mark.map
EXTRA_libtr_mark_la_DEPENDENCIES = marker/libtr-mark.map
EXTRA_DIST += marker/libtr-mark.map

trincludedir = $(includedir)/tr
trinclude_HEADERS = \
	marker/include/tr/mark.h marker/include/tr/mark-site.h marker/include/tr/tracepoint.h

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = marker/tr-mark.pc
