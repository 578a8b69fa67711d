/* The sampled blocks that are live, by address. Each free asks, so "no" must cost next to nothing.
 */
#pragma once

#include "base/util.h"

#define FILTER_BITS (512 * KIB)

/* A child that is made behind libc's back finds it empty too. */
extern struct sampled_blocks {
	/* By the low bits of their addresses, so that 8 KiB of a heap share a cache line. */
	_Alignas(4096) uint64_t filter[FILTER_BITS / 64];
	uint8_t counts[FILTER_BITS]; /* of the blocks that have each bit */
	uint64_t version;	     /* odd while the table changes */
	struct block_table *table;
} blocks __attribute__((visibility("hidden")));

static inline size_t blocks_bit(uint64_t address)
{
	return (address >> 4) % FILTER_BITS;
}

/* These two need no lock, and are never false in error. The first is quicker, the second surer. */
static inline bool blocks_filter(uint64_t address)
{
	size_t bit = blocks_bit(address);

	return __builtin_expect(blocks.filter[bit / 64] >> bit % 64 & 1, false);
}

bool blocks_may_have(uint64_t address);

/* For a new process. */
void blocks_reset(void);
/* The rest need the journal's lock. False if there is no memory for one more. */
bool blocks_reserve(void);
/* Neither may be 0, and the address must not be there yet. */
void blocks_put(uint64_t address, uint64_t number);
/* Removes it, and gives its number; 0 if it was not there. */
uint64_t blocks_take(uint64_t address);
