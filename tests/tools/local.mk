check_PROGRAMS += tests/tools/name_addresses
tests_tools_name_addresses_SOURCES = tests/tools/name_addresses.c

check_PROGRAMS += tests/tools/weaken_trace
tests_tools_weaken_trace_SOURCES = tests/tools/weaken_trace.c

check_PROGRAMS += tests/tools/replay_captures
tests_tools_replay_captures_SOURCES = tests/tools/replay_captures.c

check_PROGRAMS += tests/tools/write_trace
tests_tools_write_trace_SOURCES = tests/tools/write_trace.c

check_PROGRAMS += tests/tools/generate_trace
tests_tools_generate_trace_SOURCES = tests/tools/generate_trace.c tests/unit/random.h

# trtool and two users of its libraries, in each of which any allocation can be made to fail.
WRAPPING = $(AM_LDFLAGS) -Wl,--wrap=main,--wrap=malloc,--wrap=calloc,--wrap=realloc \
	-Wl,--wrap=reallocarray,--wrap=aligned_alloc,--wrap=strdup,--wrap=strndup \
	-Wl,--wrap=vasprintf,--wrap=__vasprintf_chk,--wrap=open_memstream,--wrap=fopencookie \
	-Wl,--wrap=vec_grow,--wrap=map_put,--wrap=arena_alloc,--wrap=arena_copy,--wrap=arena_text \
	-Wl,--wrap=arena_string,--wrap=pool_text,--wrap=pool_string,--wrap=time,--wrap=clock_gettime
check_PROGRAMS += tests/tools/failing_trtool tests/tools/failing_top tests/tools/failing_stacks
tests_tools_failing_trtool_SOURCES = tests/tools/fail_allocation.c $(trtool_SOURCES)
tests_tools_failing_trtool_LDFLAGS = $(WRAPPING)
tests_tools_failing_top_SOURCES = tests/tools/fail_allocation.c tests/tools/top_of_trace.c
tests_tools_failing_top_LDFLAGS = $(WRAPPING)
tests_tools_failing_stacks_SOURCES = tests/tools/fail_allocation.c libtr/examples/stacks.c
tests_tools_failing_stacks_LDFLAGS = $(WRAPPING)
tests_tools_failing_stacks_LDADD = libpublic.a $(LDADD)
tests_tools_failing_stacks_CPPFLAGS = $(AM_CPPFLAGS) -I$(top_srcdir)/libtr/include

check_PROGRAMS += tests/tools/playing_trtool
tests_tools_playing_trtool_SOURCES = $(trtool_SOURCES) tests/tools/playing_trtool.c
tests_tools_playing_trtool_LDFLAGS = $(AM_LDFLAGS) -Wl,--wrap=recorder_new
