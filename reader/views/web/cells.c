#include "reader/views/web/cells.h"

#define MOST_SLICES 500000

/* Widths go 1, 5, 10, 50: round numbers, each a multiple of the one before. */
static unsigned next_factor(uint64_t slice)
{
	while (slice % 10 == 0)
		slice /= 10;
	return slice == 1 ? 5 : 2;
}

void cells_init(struct cells *cells, uint64_t duration)
{
	*cells = (struct cells){ .duration = duration, .slice = 1 };
	while (duration / cells->slice > MOST_SLICES)
		cells->slice *= next_factor(cells->slice);
}

static bool merge(struct cells *cells, struct cell cell)
{
	uint64_t slices = (uint64_t)cell.first << 32 | cell.last;
	size_t known = map_get(&cells->by_place, cell.stack, slices);

	if (!known)
		return vec_push(&cells->all, cell) &&
		       map_put(&cells->by_place, cell.stack, slices, cells->all.len);
	cells->all.at[known - 1].samples += cell.samples;
	cells->all.at[known - 1].weight += cell.weight;
	return true;
}

/* In place, as no cell moves to a later index. */
static bool widen(struct cells *cells)
{
	unsigned factor = next_factor(cells->slice);
	size_t count = cells->all.len;

	cells->slice *= factor;
	cells->are_widened = true;
	cells->all.len = 0;
	map_free(&cells->by_place);
	cells->by_place = (struct map){};
	for (size_t i = 0; i < count; i++) {
		struct cell cell = cells->all.at[i];

		cell.first /= factor;
		cell.last /= factor;
		if (!merge(cells, cell))
			return false;
	}
	return true;
}

bool cells_add(struct cells *cells, uint32_t stack, struct range times, struct cost cost)
{
	while (cells->all.len >= MOST_CELLS && cells->duration / cells->slice > FEWEST_SLICES)
		if (!widen(cells))
			return false;
	return merge(cells, (struct cell){ .stack = stack,
					   .first = times.start / cells->slice,
					   .last = times.end / cells->slice,
					   .samples = cost.samples,
					   .weight = cost.weight });
}

void cells_free(struct cells *cells)
{
	vec_free(&cells->all);
	map_free(&cells->by_place);
}
