/*
 * Chooses the moment of a heap's peak. The highest point of a sampled sum is the one at which
 * chance was kindest, and so is too high. Here a moment takes the place of the best so far only if
 * it is higher by more than chance explains. Among exact blocks, that is the plain maximum.
 */
#pragma once

#include "reader/profile/neighbours.h"

/* All zero at first. Each double is a variance. */
struct peak_search {
	struct tally live;
	struct cost highest; /* of all moments, chance included */

	uint64_t count; /* of the moments that have been the best, which numbers the last */
	struct tally best;

	/* Since then. */
	struct tally born; /* and still live */
	double freed;	   /* of its blocks */
	double turnover;   /* of all that were freed */
	double shed;	   /* of the block that the last change freed, if it was born since */
};

void peak_add(struct peak_search *search, struct cost block);
/* `count` is what the search's was when the block was added. */
void peak_remove(struct peak_search *search, struct cost block, uint64_t count);
/* As tally_overlap(), with the `count` of the younger of the two neighbours. */
void peak_overlap(struct peak_search *search, double overlap, uint64_t count);
/*
 * Whether the present moment becomes the best. One that `is_given` was not picked for its height,
 * as the end is not, and need only be higher.
 */
bool peak_consider(struct peak_search *search, bool is_given);
/*
 * As tally_cost(), for a part of what was live at the best moment. If a rival stood well above
 * that, the moment may be the wrong one, and the wider error stays.
 */
struct cost peak_cost(const struct peak_search *search, struct tally part);
