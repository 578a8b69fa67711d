/* Finds the object that holds the interpreter in a running program, and its symbols. */
#pragma once

#include "agent/python/walk.h"
#include "base/map.h"
#include "base/vec.h"
#include "recorder/core/mapping.h"

/* An ELF object as it is loaded. */
struct loaded_elf {
	uint64_t bias;
	uint64_t hash, symbols, strings; /* its dynamic tables; `hash` is 0 if it has no GNU one */
};

struct static_symbol {
	char *name;
	uint64_t address;
};

/* All but `memory` starts as zeroes. */
struct remote_symbols {
	struct symbol_finder finder;
	struct memory_reader *memory;
	struct loaded_elf program, holder;
	struct map passed_over;		   /* mappings that hold no interpreter */
	VEC(struct static_symbol) statics; /* if the holder exports nothing: all of Python's */
};

/* Looks at the mappings that it has not seen yet. If it is true, `finder` works. */
bool remote_symbols_search(struct remote_symbols *symbols, uint32_t pid, uint32_t tid);
void remote_symbols_free(struct remote_symbols *symbols);
