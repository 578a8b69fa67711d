/*
 * The dynamic section of a 64-bit ELF object, in memory or in its file. It stands in for dlsym(),
 * which may not be called from a signal handler or after vfork, and changes what dlerror() says.
 */
#pragma once

#include "agent/python/walk.h"
#include "base/range.h"

struct dynamic_object {
	struct symbol_finder symbols; /* by the GNU hash table */
	struct memory_reader *memory;
	uint64_t base, dynamic;
	uint64_t strings, table, hash, old_hash, versions;
	struct range relocations, call_relocations; /* without the relative ones that come first */
};

/* `base` is what was added to the addresses that it was linked at. */
struct dynamic_object dynamic_open(struct memory_reader *memory, uint64_t base, uint64_t dynamic);
/* The same by the address of its ELF header. With no dynamic section, it has only `base`. */
bool dynamic_open_image(struct memory_reader *memory, uint64_t at, struct dynamic_object *object);
/* The size of its table of symbols, as far as they can be looked up. */
size_t dynamic_count_symbols(const struct dynamic_object *object);
/* For an object that has only the hash table of System V. 0 if there is no such symbol. */
uint64_t dynamic_find_slowly(const struct dynamic_object *object, const char *name);
/* The name of the nth library that it needs, cut to fit. False past the last. */
bool dynamic_needed(const struct dynamic_object *object, size_t index, char *name, size_t size);
