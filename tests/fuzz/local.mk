EXTRA_DIST += tests/fuzz/found

# tests/fuzz/fuzz.h says how to add a target.
FUZZ_FILES = \
	$(FORGE_FILES) \
	tests/fuzz/agent_memory.c \
	tests/fuzz/bundle.c \
	tests/fuzz/cache.c \
	tests/fuzz/container.c \
	tests/fuzz/elf_forge.c tests/fuzz/elf_forge.h \
	tests/fuzz/embedded.c \
	tests/fuzz/events.c \
	tests/fuzz/fuzz.c tests/fuzz/fuzz.h \
	tests/fuzz/go.c \
	tests/fuzz/jit.c \
	tests/fuzz/jvm.c \
	tests/fuzz/lines.c \
	tests/fuzz/mark_memory.c \
	tests/fuzz/marks.c \
	tests/fuzz/names.c \
	tests/fuzz/perf_data.c \
	tests/fuzz/python.c \
	tests/fuzz/sdt.c \
	tests/fuzz/tracepoint.c \
	tests/fuzz/unwind.c

# These are built only when asked for: the first by check-fuzz, the second by scripts/fuzz.
EXTRA_PROGRAMS = tests/fuzz/replay tests/fuzz/libfuzzer
CLEANFILES += $(EXTRA_PROGRAMS)
tests_fuzz_replay_SOURCES = $(FUZZ_FILES) tests/fuzz/replay.c
tests_fuzz_libfuzzer_SOURCES = $(FUZZ_FILES) tests/fuzz/libfuzzer.c
tests_fuzz_libfuzzer_LDFLAGS = $(AM_LDFLAGS) -XCClinker -fsanitize=fuzzer

.PHONY: check-fuzz
check-fuzz: tests/fuzz/replay$(EXEEXT)
	FUZZ_FOUND='$(top_srcdir)/tests/fuzz/found' tests/fuzz/replay $(FUZZ_TARGET)
