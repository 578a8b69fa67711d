/*
 * Reads a trace from a pipe as it comes, and keeps a board up to date with its first event. The
 * profile holds only the stacks since the last checkpoint, which are named and summed as a
 * report's.
 */
#pragma once

#include "reader/profile/naming.h"
#include "reader/views/top/board.h"

/* A zeroed feed may be freed. The board refers to it, and must not be used after that. */
struct top_feed {
	struct top_board *board;
	struct profile profile;
	struct symbol_cache symbols;
	uint64_t since, time; /* of the first sample in the profile, and up to which all is known */
	unsigned waits;
};

/* Returns at the end of the trace. What the trace lacks goes to the board's notes. */
bool feed_run(struct top_feed *feed, const char *path, const struct read_options *options,
	      const struct listener *listener, struct error *err);
void feed_free(struct top_feed *feed);
