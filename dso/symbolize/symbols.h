/* The code symbols of a binary by address, from all of its tables, and the choice among aliases. */
#pragma once

#include "dso/dwarf/module.h"

#define UNIT_BITS 24

/* Kept to 32 bytes: node has 150,000, and to sort them is much of a short report. */
struct code_symbol {
	struct range range; /* empty for an assembler's label */
	const char *name;
	uint32_t
		function; /* the rank of the symbol where a label's begins; 0 until that is asked */
	unsigned unit
	    : UNIT_BITS; /* for a private symbol, its source file's rank in the table; else 0 */
	bool is_mangled : 1;
	bool is_local : 1;    /* perhaps only made so by the linker */
	bool is_resolver : 1; /* STT_GNU_IFUNC: the code that chooses a function, under its name */
	bool is_weak : 1;
	bool has_version : 1; /* in its table, rather than in its name */
	bool is_obsolete : 1;
	bool is_label : 1; /* private, of no type and no size: it may lie within a function */
};

/* NULL only when out of memory. */
struct code_symbols *symbols_read(struct dso_module *mod);
void symbols_free(struct code_symbols *symbols);

/* The innermost symbol whose size covers `address`, or NULL. */
const struct code_symbol *symbols_covering(const struct code_symbols *symbols, uint64_t address);
/* For an address that none covers: the function before it, if that surely reaches so far. */
const struct code_symbol *symbols_label(struct code_symbols *symbols, uint64_t address);
/* A symbol that starts at `address`, and a resolver if there is one; or NULL. */
const struct code_symbol *symbols_starting_at(const struct code_symbols *symbols, uint64_t address);

struct symbol_span {
	const struct code_symbol *at;
	size_t len;
};

/* In the order of their addresses. */
struct symbol_span symbols_all(const struct code_symbols *symbols);
/* All that start where `symbol` does, itself included. */
struct symbol_span symbols_beside(const struct code_symbols *symbols,
				  const struct code_symbol *symbol);

/* Appends the ranges of `symbol` and of its hot or cold parts. False when out of memory. */
bool symbols_parts(const struct code_symbols *symbols, const struct code_symbol *symbol,
		   struct ranges *out);

/* How many of the source files that were compiled have that base name. */
size_t symbols_count_units(const struct code_symbols *symbols, const char *base_name);

/* A place with only a function and a unit. */
struct place symbols_describe(struct code_symbols *symbols, const struct code_symbol *symbol);

/* Whether `inner` is a library's own spelling of `outer`, as __libc_malloc is of malloc. */
bool name_is_inner_alias(const char *inner, const char *outer);
