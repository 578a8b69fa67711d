EXTRA_DIST += pyproject.toml tests/conftest.py tests/frozen tests/golden tests/live \
	tests/programs tests/replay tests/support tests/unit/test_layers.py

check_PROGRAMS = tests/unit/make_vectors
if HAVE_CHECK
check_PROGRAMS += tests/unit/run
endif

include tests/tools/local.mk

FORGE_FILES = \
	tests/unit/dump.c tests/unit/dump.h \
	tests/unit/examples.c tests/unit/examples.h \
	tests/unit/forge.c tests/unit/forge.h
tests_unit_make_vectors_SOURCES = \
	$(FORGE_FILES) tests/unit/edges.c tests/unit/edges.h tests/unit/make_vectors.c

# tests/unit/harness.h says how to add a test.
tests_unit_run_SOURCES = \
	$(FORGE_FILES) \
	tests/unit/harness.c tests/unit/harness.h \
	tests/unit/random.h \
	tests/unit/tally.c tests/unit/tally.h \
	tests/unit/test_containers.c \
	tests/unit/test_damage.c \
	tests/unit/test_demangle.c \
	tests/unit/test_files.c \
	tests/unit/test_jit.c \
	tests/unit/test_limits.c \
	tests/unit/test_marks.c \
	tests/unit/test_missed_waits.c \
	tests/unit/test_operands.c \
	tests/unit/test_perf_records.c \
	tests/unit/test_prefetch.c \
	tests/unit/test_python.c \
	tests/unit/test_runtime.c \
	tests/unit/test_properties.c \
	tests/unit/test_round_trip.c \
	tests/unit/test_statistics.c \
	tests/unit/test_text.c \
	tests/unit/test_units.c \
	tests/unit/test_unwind.c \
	tests/unit/test_vectors.c
tests_unit_run_CPPFLAGS = $(AM_CPPFLAGS) $(CHECK_CFLAGS) -DTOP_SRCDIR='"$(abs_top_srcdir)"'
tests_unit_run_LDADD = $(LDADD) $(CHECK_LIBS)

# To run a part: make check-unit CK_RUN_SUITE=units, make check-golden PYTEST_FLAGS='-k diff'.
.PHONY: check-programs check-unit check-golden check-replay check-live check-written
# Not as prerequisites: `all` starts a make of its own, and both would compile the same objects.
check-programs: all
	@$(MAKE) $(AM_MAKEFLAGS) $(check_PROGRAMS) $(check_LTLIBRARIES) tests/fuzz/replay$(EXEEXT)

# The live tests have the machine to themselves.
check-local: check-programs
	@$(MAKE) $(AM_MAKEFLAGS) check-unit check-fuzz check-written
	@$(MAKE) $(AM_MAKEFLAGS) check-live

check-unit: $(check_PROGRAMS)
if HAVE_CHECK
	tests/unit/run
else
	@echo "The unit tests need Check (Debian: check). Install it and configure again." >&2; exit 1
endif

PYTEST = TR_BUILD='$(abs_top_builddir)' && export TR_BUILD && cd '$(abs_top_srcdir)' && \
	PYTHONDONTWRITEBYTECODE=1 $(PYTHON) -m pytest $(PYTEST_FLAGS)

check-golden check-replay check-live: check-programs
	$(PYTEST) tests/$(@:check-%=%)

check-written: check-programs
	$(PYTEST) --numprocesses=auto tests/unit tests/golden tests/replay

EXTRA_DIST += tests/installed.sh
installcheck-local:
	CC='$(CC)' CFLAGS='$(CFLAGS) $(LDFLAGS)' DESTDIR='$(DESTDIR)' \
		$(SHELL) '$(srcdir)/tests/installed.sh' '$(bindir)' '$(libdir)' '$(datadir)' '$(docdir)'
