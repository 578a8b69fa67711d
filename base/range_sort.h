/*
 * Sorts vectors whose items begin with a struct range, by its start. Items that start together keep
 * their order. With qsort, this step took most of the time of naming a large binary.
 */
#pragma once

#include "base/range.h"
#include "base/vec.h"

struct ranges {
	struct range *at;
	size_t len, cap;
};

/* False when out of memory. */
bool range_sort(void *items, size_t count, size_t size);

#define ranges_sort(v) range_sort((v)->at, (v)->len, sizeof(*(v)->at))

/* As ranges_find(), but of several items that start together it tries the first. */
#define ranges_find_first(v, address)                                                              \
	({                                                                                         \
		size_t at_ = ranges_rank(v, address);                                              \
		uint64_t start_ = at_ ? (v)->at[at_ - 1].range.start : 0;                          \
		at_ = start_ ? ranges_rank(v, start_ - 1) : 0;                                     \
		start_ && (address) < (v)->at[at_].range.end ? &(v)->at[at_] : NULL;               \
	})
