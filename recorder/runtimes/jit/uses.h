/* The addresses at which one program's generated code has been sampled, and their names. */
#pragma once

#include "recorder/core/objects.h"
#include "recorder/runtimes/jit/process.h"

/* What all programs share. No generation is ever given out twice for one address. */
struct jit_generations {
	struct runtime *owner;
	VEC(struct object *) series;
	struct map taken;  /* by address, how many of the series */
	struct map in_use; /* by object and address */
	bool ran_out;
};

struct jit_uses {
	struct jit_generations *generations;
	struct jit_process *process;
	struct map latest;	      /* by address */
	VEC(struct jit_use *) former; /* they are no longer the latest, and may yet be named */
	struct map neighbours;	      /* for each block of code, an address in it */
	bool is_announced_first;      /* no name will come for code that has run without one */
	struct map replaced; /* by block, the millisecond when other code was last found there */
	bool failed;	     /* for lack of memory */
	uint64_t last_hit;
	size_t named, unnamed;
};

/* Leaves `object` alone if no generation is to be had. */
bool uses_hit(struct jit_uses *uses, uint64_t address, uint64_t time, struct object **object,
	      struct error *err);
/* Names what can be named by now. */
bool uses_settle(struct jit_uses *uses, bool is_final, struct error *err);
void uses_clear(struct jit_uses *uses);

bool generations_restate(struct jit_generations *all, const struct object *object, uint64_t address,
			 struct error *err);
void generations_free(struct jit_generations *generations);
