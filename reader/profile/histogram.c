#include "reader/profile/histogram.h"

#include <math.h>

/* A step is known by a value's first 8 bits, and by how many follow them. */
#define KEPT_BITS 8
#define STEPS_AN_OCTAVE (1 << (KEPT_BITS - 1))

static size_t step_of(uint64_t value)
{
	unsigned shift = MAX(bit_length(value), KEPT_BITS) - KEPT_BITS;

	return (size_t)shift * STEPS_AN_OCTAVE + (value >> shift);
}

static uint64_t middle_of(size_t step)
{
	unsigned shift = MAX(step / STEPS_AN_OCTAVE, 1) - 1;

	return ((uint64_t)(step - (size_t)shift * STEPS_AN_OCTAVE) << shift) +
	       (UINT64_C(1) << shift) / 2;
}

bool histogram_add(struct histogram *histogram, uint64_t value)
{
	struct map *counts = &histogram->counts;
	struct map_entry *entry = counts->cap ? map_probe(counts, step_of(value), 0) : NULL;

	if (entry && entry->value.number)
		entry->value.number++;
	else if (!map_put(counts, step_of(value), 0, 1))
		return false;
	histogram->least = histogram->count++ ? MIN(histogram->least, value) : value;
	histogram->most = MAX(histogram->most, value);
	histogram->sum += value;
	return true;
}

static uint64_t count_up_to(const struct histogram *histogram, size_t step)
{
	uint64_t count = 0;

	map_each (entry, &histogram->counts)
		count += entry->a <= step ? entry->value.number : 0;
	return count;
}

uint64_t histogram_quantile(const struct histogram *histogram, double fraction)
{
	uint64_t wanted = (uint64_t)ceil(fraction * (double)histogram->count);
	size_t low = step_of(histogram->least), high = step_of(histogram->most);

	if (wanted >= histogram->count)
		return histogram->most;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (count_up_to(histogram, middle) >= wanted)
			high = middle;
		else
			low = middle + 1;
	}
	return MIN(MAX(middle_of(low), histogram->least), histogram->most);
}

uint64_t histogram_octave(const struct histogram *histogram, unsigned bits)
{
	uint64_t count = 0;

	map_each (entry, &histogram->counts)
		count += bit_length(middle_of(entry->a)) == bits ? entry->value.number : 0;
	return count;
}
