/* The addresses at which one program's generated code has been sampled. */
#pragma once

#include "recorder/runtimes/jit/use.h"

/* What all programs share. No generation is ever given out twice for one address. */
struct generations {
	struct objects *objects;
	VEC(struct object *) series;
	struct map taken;  /* by address, how many of the series */
	struct map in_use; /* by object and address */
	bool ran_out;
};

struct uses {
	struct generations *generations;
	struct runtime *runtime;
	struct map latest;	  /* by address */
	VEC(struct use *) former; /* they are no longer the latest, and may yet be named */
	struct map neighbours;	  /* for each block of code, an address in it */
	bool is_announced_first;  /* no name will come for code that has run without one */
	struct map replaced; /* by block, the millisecond when other code was last found there */
	bool failed;	     /* for lack of memory */
	uint64_t last_hit;
	size_t named, unnamed;
};

/* Leaves `object` alone if no generation is to be had. */
bool uses_hit(struct uses *uses, uint64_t address, uint64_t time, struct object **object,
	      struct error *err);
/* Names what can be named by now. */
bool uses_settle(struct uses *uses, bool is_final, struct error *err);
void uses_clear(struct uses *uses);
void generations_free(struct generations *generations);
