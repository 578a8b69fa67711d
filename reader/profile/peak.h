/*
 * Chooses the moment of a heap's peak. The highest point of a sampled sum is the one at which
 * chance was kindest, and so is too high. Here a moment takes the place of the best so far only if
 * it is higher by more than chance explains. Among exact blocks, that is the plain maximum.
 */
#pragma once

#include "reader/trace/trace.h"

/* All zero at first. Each double is a variance. */
struct peak_search {
	struct cost live;
	struct cost highest; /* of all moments, chance included */

	uint64_t count; /* of the moments that have been the best, which numbers the last */
	uint64_t bytes;
	double noise;

	/* Since then. */
	struct cost born; /* and still live */
	double freed;	  /* of its blocks */
	double turnover;  /* of all that were freed */

	/* Sampled blocks that came in a row, with none freed between, less the first of them. */
	double streak;
	bool is_in_streak;
};

/* A block that was restated is not known to follow the last. */
void peak_add(struct peak_search *search, struct cost block, bool follows_last);
/* `count` is what the search's was when the block was added. */
void peak_remove(struct peak_search *search, struct cost block, uint64_t count);
/*
 * Whether the present moment becomes the best. One that `is_given` was not picked for its height,
 * as the end is not, and need only be higher.
 */
bool peak_consider(struct peak_search *search, bool is_given);
