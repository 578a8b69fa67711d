#include "reader/profile/peak.h"

#include <math.h>

/* Even the first rival counts as so many tries, which one sampled block alone cannot beat. */
#define LEAST_TRIES 2
/* As parts of the heap: what one step of a climb may lose besides one block, and what it may add.
 */
#define MOST_GARBAGE 0.125
#define STEEPEST_STEP 0.25

void peak_add(struct peak_search *search, struct cost block)
{
	cost_add(&search->live.cost, block);
	cost_add(&search->born.cost, block);
	search->shed = 0;
}

void peak_remove(struct peak_search *search, struct cost block, uint64_t count)
{
	cost_remove(&search->live.cost, block);
	if (count == search->count)
		cost_remove(&search->born.cost, block);
	else
		search->freed += block.squares;
	search->turnover += block.squares;
	search->shed = count == search->count ? block.squares : 0;
}

void peak_overlap(struct peak_search *search, double overlap, uint64_t count)
{
	tally_overlap(&search->live, overlap);
	if (count == search->count)
		tally_overlap(&search->born, overlap);
}

static double noise_of(struct tally blocks)
{
	return fmax(blocks.cost.squares - blocks.overlap, 0);
}

static bool is_beyond_chance(const struct peak_search *search, double gain)
{
	struct cost since = search->born.cost;
	/* If the gain were chance, fewer bytes were born than it seems, and they vary less. */
	double born = noise_of(search->born) * (1 - gain / (2 * fmax((double)since.weight, gain)));
	/* The blocks that both moments have cancel; or else each is sure enough by itself. */
	double variance =
		fmin(born + search->freed, noise_of(search->live) + noise_of(search->best));
	/* Each turnover of the blocks that differ gave chance another try. */
	double tries = LEAST_TRIES + search->turnover / (since.squares + search->freed + 1);

	/* The largest of n normal errors is about sqrt(2 ln n) of them, and that of n * n is rare.
	 */
	return !variance || gain * gain > 2 * log(tries * tries) * variance;
}

/*
 * A heap that grows amid garbage keeps its blocks, but for the garbage that was on top of
 * it. What it has gained once the next piece is gone is no luck.
 */
static bool is_climbing(const struct peak_search *search, double gain)
{
	return search->shed &&
	       search->freed <= search->shed + MOST_GARBAGE * search->best.cost.squares &&
	       gain <= STEEPEST_STEP * (double)search->best.cost.weight;
}

struct cost peak_cost(const struct peak_search *search, struct tally part)
{
	double doubt = (double)(search->highest.weight - search->best.cost.weight);

	return doubt * doubt > tally_cost(search->best).squares ? part.cost : tally_cost(part);
}

bool peak_consider(struct peak_search *search, bool is_given)
{
	uint64_t bytes = search->live.cost.weight, best = search->best.cost.weight;
	double gain = (double)(bytes - best);

	if (bytes > search->highest.weight)
		search->highest = search->live.cost;
	if (bytes <= best ||
	    (best && !is_given && !is_climbing(search, gain) && !is_beyond_chance(search, gain)))
		return false;
	*search = (struct peak_search){ .live = search->live,
					.highest = search->highest,
					.count = search->count + 1,
					.best = search->live };
	return true;
}
