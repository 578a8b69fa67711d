/*
 * What DWARF calls a function. The aim is the name that its symbol has or would have, so that its
 * inlined copies and its own code are counted as one.
 */
#pragma once

#include "dso/names/scopes.h"
#include "dso/names/symbols.h"

struct function {
	const char *name; /* "" if it cannot be read */
	const char *unit; /* as in a place; NULL if DWARF does not say whether it is private */
};

/* Zeroed but for the first two, it is ready. */
struct functions {
	struct scopes *scopes;
	struct symbols *symbols;
	struct map by_origin;
	struct map members; /* for a DIE, those of its children in which functions are declared */
};

/* The function of which `scope` is the code or an inlined call. Never NULL. */
const struct function *functions_of(struct functions *functions, struct unit *unit,
				    struct scope *scope);
void functions_free(struct functions *functions);
