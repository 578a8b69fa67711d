/* The stretches of memory in which a trace's processes had code with no file. */
#pragma once

#include "base/range.h"
#include "base/vec.h"

/* A runtime maps its code piece by piece, so pieces that touch are one region. */
struct code_regions {
	struct range *at;
	size_t len, cap;
	size_t joined; /* so many at the start are sorted, and apart */
};

/* False when out of memory. */
bool regions_add(struct code_regions *regions, struct range range);
/* NULL if none holds the address. */
const struct range *regions_find(struct code_regions *regions, uint64_t address);
