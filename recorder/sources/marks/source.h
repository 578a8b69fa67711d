/* The source that shares memory with the markers of the programs that the recorder runs. */
#pragma once

#include "probe/plan/plan.h"
#include "recorder/sources/source.h"

#define MARK_DEFAULT_BYTES (128 * MIB)

struct mark_options {
	uint64_t buffer_bytes; /* 0 for the default */
	bool waits;
};

/* `probe_rules` has a bit for each rule that turned out to mean probes, and no markers. */
struct event_source *marks_source_new(const struct source_setup *setup,
				      const struct mark_options *options, uint64_t probe_rules,
				      struct error *err);
