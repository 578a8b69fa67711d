#include "reader/profile/peak.h"

#include <math.h>

/* Even the first rival counts as so many tries, which one sampled block alone cannot beat. */
#define LEAST_TRIES 4

void peak_add(struct peak_search *search, struct cost block, bool follows_last)
{
	cost_add(&search->live, block);
	cost_add(&search->born, block);
	if (!block.squares)
		return;
	if (search->is_in_streak && follows_last)
		search->streak += block.squares;
	search->is_in_streak = follows_last;
}

void peak_remove(struct peak_search *search, struct cost block, uint64_t count)
{
	cost_remove(&search->live, block);
	if (count == search->count)
		cost_remove(&search->born, block);
	else
		search->freed += block.squares;
	search->turnover += block.squares;
	if (block.squares) {
		search->streak = 0;
		search->is_in_streak = false;
	}
}

/* Each stride has one point, so a row of strides that are all live is unsure only at its ends. */
static double noise_of(const struct peak_search *search, struct cost blocks)
{
	return fmax(blocks.squares - search->streak, 0);
}

static bool is_beyond_chance(const struct peak_search *search)
{
	double gain = (double)(search->live.weight - search->bytes);
	/* If the gain were chance, fewer bytes than it seems were born, and they would vary less.
	 */
	double born = noise_of(search, search->born) *
		      (1 - gain / (2 * fmax((double)search->born.weight, gain)));
	/* The blocks that both moments have cancel; or else each moment is sure enough by itself.
	 */
	double variance =
		fmin(born + search->freed, noise_of(search, search->live) + search->noise);
	/* Each turnover of the blocks that differ gave chance another try. */
	double tries = LEAST_TRIES + search->turnover / (search->born.squares + search->freed + 1);

	/* The largest of n normal errors is about sqrt(2 ln n) of their standard deviation. */
	return !variance || gain * gain > 2 * log(tries) * variance;
}

bool peak_consider(struct peak_search *search, bool is_given)
{
	if (search->live.weight > search->highest.weight)
		search->highest = search->live;
	if (search->live.weight <= search->bytes ||
	    (search->bytes && !is_given && !is_beyond_chance(search)))
		return false;
	search->count++;
	search->bytes = search->live.weight;
	search->noise = noise_of(search, search->live);
	search->born = (struct cost){};
	search->freed = search->turnover = 0;
	return true;
}
