/* Reads a trace from a pipe as it comes, and keeps a board up to date with its first event. */
#pragma once

#include "reader/views/top/lexicon.h"

struct held_sample {
	uint64_t time, weight;
	struct top_entry *thread;
	uint32_t depth;
	bool is_cut;
};

/* A zeroed feed may be freed. The board refers to it, and must not be used after that. */
struct feed {
	struct board *board;
	struct profile profile;
	struct lexicon lexicon;
	struct top_entry cut;

	/* Samples wait for a checkpoint, by which their symbols have come too. */
	VEC(struct held_sample) samples;
	VEC(struct frame) frames;
	unsigned waits;
	uint64_t time, lost;
};

/* Returns at the end of the trace. What the trace lacks goes to the board's notes. */
bool feed_run(struct feed *feed, const char *path, const struct read_options *options,
	      const struct listener *listener, struct error *err);
void feed_free(struct feed *feed);
