/*
 * Reads a trace from a pipe as it comes, and keeps the totals up to date with its first event. The
 * profile holds only the stacks since the last checkpoint, which are named and summed as a
 * report's.
 */
#pragma once

#include "reader/profile/naming.h"
#include "reader/views/top/totals.h"

/* A zeroed feed may be freed. The totals refer to it, and must not be used after that. */
struct top_feed {
	struct top_totals *totals;
	struct profile profile;
	struct symbol_cache symbols;
	uint64_t since, time; /* of the first sample in the profile, and up to which all is known */
	unsigned waits;
};

/* Returns at the end of the trace. What the trace lacks goes to the totals' notes. */
bool feed_run(struct top_feed *feed, const char *path, const struct read_options *options,
	      const struct listener *listener, struct error *err);
void feed_free(struct top_feed *feed);
