AC_PREREQ([2.69])
AC_INIT([tr], [0.1.0])
AC_CONFIG_SRCDIR([format/chunk.c])
AC_CONFIG_AUX_DIR([aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects nostdinc tar-ustar -Wall -Werror])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_USE_SYSTEM_EXTENSIONS
AC_SYS_LARGEFILE
AM_PROG_AR
LT_INIT
PKG_PROG_PKG_CONFIG

modules='libelf libdw >= 0.186 libzstd >= 1.4.0 libxxhash >= 0.8.0 zlib libdeflate libmd liblzma'
PKG_CHECK_MODULES([DEPS], [$modules])
AC_SUBST([DEPS_STATIC_LIBS], [$($PKG_CONFIG --static --libs "$modules" || echo "$DEPS_LIBS")])
dnl These are loaded when they are needed, so only their headers count here.
AC_CHECK_HEADERS([archive.h bpf/libbpf.h elfutils/debuginfod.h traceevent/event-parse.h curses.h], [],
	[AC_MSG_ERROR([libarchive, libbpf, libdebuginfod, libtraceevent and ncurses are needed])])
dnl libiberty has no pkg-config file, and distributions disagree on where its header goes.
AC_CHECK_HEADERS([libiberty/demangle.h demangle.h], [break])
AC_CHECK_LIB([iberty], [cplus_demangle], [AC_SUBST([IBERTY_LIBS], [-liberty])],
	[AC_MSG_ERROR([libiberty is missing (libiberty-dev or binutils-devel)])])

dnl libtr's partial link must give machine code also under -flto, and no section groups, which a
dnl later link could discard for its own. Not all compilers and linkers have or need these flags.
AC_CHECK_TOOL([OBJCOPY], [objcopy])
AS_IF([test -z "$OBJCOPY"], [AC_MSG_ERROR([objcopy is missing (binutils)])])
saved_ldflags=$LDFLAGS
for flag in -flinker-output=nolto-rel -Wl,--force-group-allocation; do
	LDFLAGS="-r -nostdlib $flag"
	AC_LINK_IFELSE([AC_LANG_SOURCE([int one = 1;])],
		[PARTIAL_LINK_FLAGS="$PARTIAL_LINK_FLAGS $flag"])
done
LDFLAGS=$saved_ldflags
AC_SUBST([PARTIAL_LINK_FLAGS])

PKG_CHECK_MODULES([CHECK], [check], [have_check=yes], [have_check=no])
AM_CONDITIONAL([HAVE_CHECK], [test "$have_check" = yes])
AC_ARG_VAR([PYTHON], [the Python 3, with pytest and its xdist, that runs the tests])
AC_PATH_PROG([PYTHON], [python3], [python3], [/usr/bin:$PATH])

AC_ARG_ENABLE([tr-name],
	[AS_HELP_STRING([--disable-tr-name], [install trtool alone, without the tr front door])])
AM_CONDITIONAL([TR_NAME], [test "$enable_tr_name" != no])

dnl The manual pages of the commands are written by the trtool that was just built.
AM_CONDITIONAL([CAN_RUN], [test "$cross_compiling" != yes])

AM_CONDITIONAL([HAS_AGENT], [test "$host_cpu-$host_os" = x86_64-linux-gnu])
dnl The agent is found from trtool's own folder, so an installation can be moved.
agent_from_bindir=$(test "$prefix" != NONE || prefix=$ac_default_prefix
	test "$exec_prefix" != NONE || exec_prefix=$prefix
	eval "realpath -ms --relative-to=\"$bindir\" \"$libdir/$PACKAGE\"")
AC_DEFINE_UNQUOTED([AGENT_FROM_BINDIR], ["$agent_from_bindir"], [Where the agent is installed.])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [make compiler warnings errors])])
AS_IF([test "$enable_werror" = yes], [WERROR='-Werror -include $(top_srcdir)/base/designated.h'])
AC_SUBST([WERROR])

AC_CONFIG_FILES([Makefile libtr/tr.pc marker/tr-mark.pc])
AC_OUTPUT
