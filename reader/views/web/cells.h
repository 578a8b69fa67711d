/* Samples summed by stack and by slice of time. The slices widen if there are too many sums. */
#pragma once

#include "base/map.h"
#include "base/range.h"
#include "reader/trace/trace.h"

#define MOST_CELLS 500000
#define FEWEST_SLICES 100

struct cell {
	uint32_t stack;
	uint32_t first, last; /* slices; they differ only for stretches */
	uint64_t samples, weight;
};

struct cells {
	uint64_t duration, slice; /* in nanoseconds */
	bool are_widened;
	VEC(struct cell) all;
	struct map by_place;
};

void cells_init(struct cells *cells, uint64_t duration);
/* Times count from the trace's start, and both belong to the sample. False when out of memory. */
bool cells_add(struct cells *cells, uint32_t stack, struct range times, struct cost cost);
void cells_free(struct cells *cells);
