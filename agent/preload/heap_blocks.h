/* The sampled blocks that are live, by address. Each free asks, so "no" must cost next to nothing.
 */
#pragma once

#include "base/util.h"

#define FILTER_SIZE (64 * KIB)

/* A child that is made behind libc's back finds it empty too. */
extern struct sampled_blocks {
	/* Counts the blocks by a few bits of their addresses, so neighbours share a cache line. */
	_Alignas(4096) uint8_t filter[FILTER_SIZE];
	uint64_t version; /* odd while the table changes */
	struct block_table *table;
} blocks __attribute__((visibility("hidden")));

static inline uint8_t *blocks_filter(uint64_t address)
{
	return &blocks.filter[(address >> 4) % FILTER_SIZE];
}

/* This needs no lock. It is seldom true in error, and never false. */
bool blocks_may_have(uint64_t address);

/* For a new process. */
void blocks_reset(void);
/* The rest need the journal's lock. False if there is no memory for one more. */
bool blocks_reserve(void);
/* Neither may be 0, and the address must not be there yet. */
void blocks_put(uint64_t address, uint64_t number);
/* Removes it, and gives its number; 0 if it was not there. */
uint64_t blocks_take(uint64_t address);
