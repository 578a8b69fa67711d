#include "reader/profile/neighbours.h"

#include <math.h>

/* A place is the thread's number above the count of its samples. */
#define COUNT_BITS 40
/* A row without a break may have had so many strides that were not its own, and all missed. */
#define UNSEEN_BREAKS 2

void neighbourhood_free(struct neighbourhood *neighbours)
{
	vec_free(&neighbours->threads);
	map_free(&neighbours->thread_index);
	map_free(&neighbours->live);
}

struct last_sample *neighbourhood_advance(struct neighbourhood *neighbours,
					  const struct thread_record *thread)
{
	struct last_sample first = { .place = (uint64_t)neighbours->threads.len << COUNT_BITS };
	size_t index = map_intern(&neighbours->thread_index, thread->run, thread->tid,
				  &neighbours->threads, first);

	if (!index)
		return NULL;
	neighbours->threads.at[index - 1].place++;
	return &neighbours->threads.at[index - 1];
}

/* What of its stride a block leaves to others. */
static double spare_bytes(struct cost block)
{
	return block.squares / (double)block.weight;
}

double blocks_overlap(struct cost a, struct cost b)
{
	double spare = fmin(spare_bytes(a), spare_bytes(b));

	return spare * spare;
}

void tally_overlap(struct tally *tally, double overlap)
{
	tally->overlap += overlap;
	tally->widest = fmax(tally->widest, overlap);
}

struct cost tally_cost(struct tally tally)
{
	tally.cost.squares -= fmax(tally.overlap - UNSEEN_BREAKS * tally.widest, 0);
	return tally.cost;
}
