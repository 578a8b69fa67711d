/*
 * Linkers and compilers keep one copy of functions whose code is identical. Nothing shows which of
 * them a sample was in, so such code has the names of all. An alias of one function adds no name.
 */
#pragma once

#include "dso/symbolize/debug_info.h"

struct fold {
	const char *name;     /* as in a place; NULL if the code is just one function's */
	bool is_one_template; /* so its lines hold for all */
};

/* NULL only when out of memory. */
struct folding *folding_open(struct dso_module *mod, struct code_symbols *symbols);
void folding_close(struct folding *folding);

/* Whether DWARF may know of functions that were folded into `symbol` and left no symbol there. */
bool folding_needs_dwarf(const struct folding *folding, const struct code_symbol *symbol);
/* For a symbol that has a size. `dwarf` may be NULL. */
struct fold folding_find(struct folding *folding, const struct code_symbol *symbol,
			 struct debug_info *dwarf);
