/*
 * What DWARF adds to an address: its function's name, inlined calls, files and lines. The aim for a
 * function is the name that its symbol has or would have, so that its inlined copies and its own
 * code are counted as one.
 */
#pragma once

#include "dso/dwarf/scopes.h"
#include "dso/symbolize/symbolizer.h"
#include "dso/symbolize/symbols.h"

struct debug_info {
	struct dwarf_units units;
	struct code_symbols *symbols;
	struct map by_origin; /* by unit and DIE, its function */
	struct map defined;   /* by unit and the hash of a name; by unit and 0, once it is listed */
	struct map members;   /* for a DIE, those of its children in which functions are declared */
};

struct die_function {
	const char *name;  /* "" if it cannot be read */
	const char *unit;  /* as in a place; NULL if DWARF does not say whether it is private */
	bool beats_symbol; /* its symbol's name is also that of other functions */
};

/* The function of which `scope` is the code or an inlined call. Never NULL. */
const struct die_function *debug_info_function(struct debug_info *info, struct dwarf_unit *unit,
					       struct die_scope *scope);
/* Whether the unit has the source of the function of that name, with or without code. */
bool debug_info_defines(struct debug_info *info, struct dwarf_unit *unit, const char *linker_name);
void debug_info_free(struct debug_info *info);

/* Completes the one place in `places`, whose function may be empty, and appends those inside it. */
void debug_info_describe(struct debug_info *info, uint64_t address, enum name_detail detail,
			 struct places *places);

/* Appends the names of the functions that are said to start there, perhaps with repeats. */
void debug_info_functions_at(struct debug_info *info, uint64_t start, struct strings *out);
/* Whether the unit that holds `address` defines that function, and no unit gives it code. */
bool debug_info_lost_its_code(struct debug_info *info, const struct code_symbol *symbol,
			      uint64_t address);
