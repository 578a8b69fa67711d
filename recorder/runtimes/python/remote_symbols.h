/* Finds the object that holds the interpreter in a running program, and its symbols. */
#pragma once

#include "agent/dynamic.h"
#include "base/map.h"
#include "base/vec.h"
#include "recorder/core/mapping.h"

struct static_symbol {
	char *name;
	uint64_t address;
};

/* All but `memory` starts as zeroes. */
struct remote_symbols {
	struct symbol_finder finder;
	struct memory_reader *memory;
	struct dynamic_object program, holder;
	struct map passed_over;		   /* mappings that hold no interpreter */
	VEC(struct static_symbol) statics; /* if the holder exports nothing: all of Python's */
};

/* Looks at the mappings that it has not seen yet. If it is true, `finder` works. */
bool remote_symbols_search(struct remote_symbols *symbols, uint32_t pid, uint32_t tid);
void remote_symbols_free(struct remote_symbols *symbols);
