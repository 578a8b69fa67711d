/*
 * What DWARF calls a function. The aim is the name that its symbol has or would have, so that its
 * inlined copies and its own code are counted as one.
 */
#pragma once

#include "dso/dwarf/scopes.h"
#include "dso/dwarf/siblings.h"
#include "dso/symbolize/symbols.h"

struct function {
	const char *name;  /* "" if it cannot be read */
	const char *unit;  /* as in a place; NULL if DWARF does not say whether it is private */
	bool beats_symbol; /* its symbol's name is also that of other functions */
};

struct functions {
	struct scopes *scopes;
	struct symbols *symbols;
	struct siblings siblings;
	struct map by_origin;
	struct map defined; /* by unit and hash, the linker's names of its functions; by unit and 0,
			       1 */
	struct map members; /* for a DIE, those of its children in which functions are declared */
};

/* The function of which `scope` is the code or an inlined call. Never NULL. */
const struct function *functions_of(struct functions *functions, struct unit *unit,
				    struct scope *scope);
/* Whether the unit has the source of the function that the linker knows so, with or without code.
 */
bool functions_is_defined(struct functions *functions, struct unit *unit, const char *linker_name);
void functions_free(struct functions *functions);
