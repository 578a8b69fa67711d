/*
 * What DWARF calls a function. The aim is the name that its symbol has or would have, so that its
 * inlined copies and its own code are counted as one.
 */
#pragma once

#include "dso/dwarf/scopes.h"
#include "dso/dwarf/siblings.h"
#include "dso/symbolize/symbols.h"

struct die_function {
	const char *name;  /* "" if it cannot be read */
	const char *unit;  /* as in a place; NULL if DWARF does not say whether it is private */
	bool beats_symbol; /* its symbol's name is also that of other functions */
};

struct die_functions {
	struct scopes *scopes;
	struct code_symbols *symbols;
	struct siblings siblings;
	struct map by_origin;
	struct map
		defined; /* by unit and the hash of a linker's name; by unit and 0, once listed */
	struct map members; /* for a DIE, those of its children in which functions are declared */
};

/* The function of which `scope` is the code or an inlined call. Never NULL. */
const struct die_function *functions_of(struct die_functions *functions, struct dwarf_unit *unit,
					struct die_scope *scope);
/* Whether the unit has the source of the function of that name, with or without code. */
bool functions_is_defined(struct die_functions *functions, struct dwarf_unit *unit,
			  const char *linker_name);
void functions_free(struct die_functions *functions);
