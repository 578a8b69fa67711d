/* Remembers what the unwinder has learned from a program's generated code, while that stays put. */
#pragma once

#include "base/map.h"
#include "dso/arch/arch.h"
#include "recorder/runtimes/jit/runtime.h"

struct outlooks {
	VEC(struct known_outlook) all;
	struct map by_address; /* to an index plus 1 */
};

/* False if the code cannot be read, and never could. */
bool outlooks_find(struct outlooks *outlooks, struct runtime *runtime, const struct arch *arch,
		   uint64_t address, uint64_t time, struct outlook *outlook);
void outlooks_free(struct outlooks *outlooks);
