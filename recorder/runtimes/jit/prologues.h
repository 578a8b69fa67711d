/* Remembers what the unwinder has learned from a program's generated code, while that stays put. */
#pragma once

#include "base/map.h"
#include "dso/arch/arch.h"
#include "recorder/runtimes/jit/runtime.h"

struct prologues {
	VEC(struct known_prologue) all;
	struct map by_address; /* to an index plus 1 */
};

/* False if the code cannot be read, and never could. */
bool prologues_find(struct prologues *prologues, struct runtime *runtime, const struct arch *arch,
		    uint64_t address, uint64_t time, struct prologue_analysis *prologue);
void prologues_free(struct prologues *prologues);
