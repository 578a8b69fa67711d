/* Half-open address ranges, and searches in sorted vectors whose items begin with one. */
#pragma once

#include "base/util.h"

struct range {
	uint64_t start, end;
};

static inline struct range range_of(uint64_t start, uint64_t size)
{
	return (struct range){ .start = start, .end = start + size };
}

static inline bool range_holds(struct range range, uint64_t address)
{
	return address >= range.start && address < range.end;
}

/* All zero if they have nothing in common. */
static inline struct range range_common(struct range a, struct range b)
{
	struct range both = { .start = MAX(a.start, b.start), .end = MIN(a.end, b.end) };

	return both.start < both.end ? both : (struct range){};
}

/* For qsort: by start, and of two that start together the longer first. */
static inline int range_compare(const void *left, const void *right)
{
	const struct range *a = left, *b = right;

	return COMPARE(a->start, b->start) ?: COMPARE(b->end, a->end);
}

/* How many of the items start at or before `address`. */
static inline size_t range_rank(const void *items, size_t count, size_t size, uint64_t address)
{
	size_t low = 0;

	while (low < count) {
		size_t middle = low + (count - low) / 2;
		const struct range *range = (const void *)((const char *)items + middle * size);

		if (range->start <= address)
			low = middle + 1;
		else
			count = middle;
	}
	return low;
}

#define ranges_rank(v, address) range_rank((v)->at, (v)->len, sizeof(*(v)->at), address)

/* The last item to start at or before `address`, if it holds it; else NULL. */
#define ranges_find(v, address)                                                                    \
	({                                                                                         \
		size_t rank_ = ranges_rank(v, address);                                            \
		rank_ && (address) < (v)->at[rank_ - 1].range.end ? &(v)->at[rank_ - 1] : NULL;    \
	})
