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

check_PROGRAMS += tests/tools/top_of_trace
tests_tools_top_of_trace_SOURCES = tests/tools/top_of_trace.c
