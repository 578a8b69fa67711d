/* A place in a program's source: what a binary, or a trace's own symbols, say of an address. */
#pragma once

#include "base/arena.h"

/* No string is NULL; one that is not known is empty. */
struct place {
	/*
	 * As the linker knows it, so perhaps mangled. Empty for a function that has no name. Tabs
	 * part the names of functions that were folded into one.
	 */
	const char *function;
	/* For a function that is private to a source file, that file: it tells namesakes apart. */
	const char *unit;
	const char *file;
	uint32_t line;
	/* For a function with no name, the address where it starts. In a script, its first line. */
	uint64_t entry;
};

#define PLACE_UNKNOWN ((struct place){ .function = "", .unit = "", .file = "" })

/* Points the place's strings at copies in `pool`. False when out of memory. */
static inline bool place_keep(struct place *place, struct pool *pool)
{
	place->function = pool_string(pool, place->function);
	place->unit = pool_string(pool, place->unit);
	place->file = pool_string(pool, place->file);
	return place->function && place->unit && place->file;
}

/* An address's function, then each function that is inlined there, inward. */
struct places {
	struct place *at;
	size_t len, cap;
};
