#include "reader/trace/regions.h"

static void join(struct code_regions *regions)
{
	size_t kept = 0;

	if (regions->joined == regions->len)
		return;
	vec_sort(regions, range_compare);
	vec_each (range, regions) {
		if (kept && range->start <= regions->at[kept - 1].end)
			regions->at[kept - 1].end = MAX(regions->at[kept - 1].end, range->end);
		else
			regions->at[kept++] = *range;
	}
	regions->len = regions->joined = kept;
}

bool regions_add(struct code_regions *regions, struct range range)
{
	/* Some runtimes map the same pages again for each function. */
	if (regions->len > 2 * regions->joined)
		join(regions);
	return range.end <= range.start || vec_push(regions, range);
}

const struct range *regions_find(struct code_regions *regions, uint64_t address)
{
	size_t rank;

	join(regions);
	rank = ranges_rank(regions, address);
	return rank && address < regions->at[rank - 1].end ? &regions->at[rank - 1] : NULL;
}
