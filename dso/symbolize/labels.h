/*
 * An assembler makes a local symbol of no type and no size both for a private function and for the
 * top of a loop. This tells the two apart, by their names and by how the code gets to them.
 */
#pragma once

#include "dso/symbolize/symbols.h"

/* Symbols with no size that follow each other in one section. All but the first are labels. */
struct label_run {
	struct code_symbol *at;
	size_t len;
	size_t first; /* its index among all symbols */
	uint64_t end;
};

/* Sets `function` in each. */
void labels_resolve(struct dso_module *mod, struct label_run run);
