/* Where the code of a function lies. */
#pragma once

#include "base/range_sort.h"
#include "dso/symbolize/symbolizer.h"

/*
 * Appends the range of the function that holds `address`, and those of its hot or cold parts; none
 * if its bounds are not known. Each starts with an instruction. Parts are found by their names, so
 * one may be a namesake's. False only when out of memory.
 */
bool symbolizer_extents(struct symbolizer *symbolizer, uint64_t address, struct ranges *out,
			struct error *err);
