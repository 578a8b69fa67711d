/* Names the lock at an address in a binary's data: by its symbol, and within that by DWARF. */
#pragma once

#include "base/buffer.h"
#include "dso/symbolize/symbolizer.h"

struct data_symbol {
	struct range range;
	const char *name; /* as the linker knows it */
	const char *unit; /* the source file that it is private to, or "" */
};

/* Zeroed but for the symbolizer, which it borrows, it has read nothing yet. */
struct variables {
	struct symbolizer *symbolizer;
	VEC(struct data_symbol) symbols;
	struct map types; /* by a variable's address, to the DIE of its type */
	bool has_read_symbols, has_read_types;
};

/* Both of these note a lack of memory in the symbolizer's module. */

/* The symbol whose size covers `address`, or NULL. */
const struct data_symbol *variables_find(struct variables *variables, uint64_t address);
/*
 * Appends the way from the symbol to the lock that holds `address`, as in "[3].lock". False, with
 * nothing appended, if DWARF does not tell.
 */
bool variables_spell_member(struct variables *variables, const struct data_symbol *symbol,
			    uint64_t address, struct buffer *out);
void variables_free(struct variables *variables);
