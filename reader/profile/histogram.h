/* Durations, counted in steps of under 1%, so that memory does not grow with their number. */
#pragma once

#include "base/map.h"

struct histogram {
	struct map counts; /* by step, for those that have any */
	uint64_t count, sum, least, most;
};

/* False when out of memory. */
bool histogram_add(struct histogram *histogram, uint64_t value);
/* The value that this fraction of all do not exceed, to within 0.4%. */
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);
/* How many values have exactly `bits` bits: are from 2^(bits - 1) and below 2^bits. */
uint64_t histogram_octave(const struct histogram *histogram, unsigned bits);

static inline unsigned bit_length(uint64_t value)
{
	return value ? 64 - __builtin_clzll(value) : 0;
}
