/* Numbers that look random and are the same on every run: SplitMix64. */
#pragma once

#include "base/util.h"

static inline uint64_t random_next(uint64_t *state)
{
	uint64_t mixed = *state += 0x9e3779b97f4a7c15;

	mixed = (mixed ^ (mixed >> 30)) * 0xbf58476d1ce4e5b9;
	mixed = (mixed ^ (mixed >> 27)) * 0x94d049bb133111eb;
	return mixed ^ (mixed >> 31);
}

static inline uint64_t random_below(uint64_t *state, uint64_t bound)
{
	return random_next(state) % bound;
}

/* Of any length in bits, so that small numbers are as likely as huge ones. */
static inline uint64_t random_wide(uint64_t *state)
{
	unsigned shift = random_below(state, 64);

	return random_next(state) >> shift;
}
