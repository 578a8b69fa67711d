/*
 * A thread's strides have one point each, so their samples vary far less than independent ones: a
 * row of strides that all count is unsure only at its two ends. This finds the live blocks whose
 * points came one after the other. Taking their overlap from the sum of the blocks' variances gives
 * the estimate by successive differences, which still errs on the wide side.
 */
#pragma once

#include "reader/trace/trace.h"

/* Of a thread, and not exact. */
struct last_sample {
	uint64_t place; /* never 0; its neighbours have the numbers next to it */
	uint32_t stack;
	struct cost cost; /* none unless it counts for `alloc` */
};

struct neighbourhood {
	VEC(struct last_sample) threads;
	struct map thread_index;
	struct map live; /* by place, to the block's number plus 1 */
};

void neighbourhood_free(struct neighbourhood *neighbours);
/* Moves the place on to the thread's next sample, and leaves the rest. NULL when out of memory. */
struct last_sample *neighbourhood_advance(struct neighbourhood *neighbours,
					  const struct thread_record *thread);

/* A cost, and the overlap of the neighbours within it. */
struct tally {
	struct cost cost;
	double overlap;
	double widest; /* of the overlaps */
};

double blocks_overlap(struct cost a, struct cost b);
/* A negative one is taken back. */
void tally_overlap(struct tally *tally, double overlap);
/* The cost with the variance that is left. */
struct cost tally_cost(struct tally tally);
