#include "base/range_sort.h"

#define DIGIT_BITS 8
#define DIGITS (1U << DIGIT_BITS)

static uint64_t start_of(const char *items, size_t index, size_t size)
{
	return ((const struct range *)(items + index * size))->start;
}

/* One pass of a radix sort. */
static void distribute(const char *from, char *to, size_t count, size_t size, unsigned shift)
{
	size_t next[DIGITS + 1] = {};

	for (size_t i = 0; i < count; i++)
		next[(start_of(from, i, size) >> shift) % DIGITS + 1]++;
	for (size_t digit = 1; digit < DIGITS; digit++)
		next[digit] += next[digit - 1];
	for (size_t i = 0; i < count; i++)
		memcpy(to + next[(start_of(from, i, size) >> shift) % DIGITS]++ * size,
		       from + i * size, size);
}

bool range_sort(void *items, size_t count, size_t size)
{
	AUTO_FREE char *spare = NULL;
	char *from = items;
	uint64_t varying = 0;
	bool sorted = true;

	for (size_t i = 1; i < count; i++) {
		varying |= start_of(items, i, size) ^ start_of(items, 0, size);
		sorted &= start_of(items, i - 1, size) <= start_of(items, i, size);
	}
	if (sorted)
		return true;
	spare = malloc(count * size);
	if (!spare)
		return false;
	for (unsigned shift = 0; shift < 64; shift += DIGIT_BITS) {
		char *to = from == items ? spare : items;

		if ((varying >> shift) % DIGITS) {
			distribute(from, to, count, size, shift);
			from = to;
		}
	}
	if (from != items)
		memcpy(items, from, count * size);
	return true;
}
