/* The code symbols of a binary by address, from all of its tables, and the choice among aliases. */
#pragma once

#include "base/range.h"
#include "dso/elf/fde_index.h"
#include "dso/elf/symtab.h"

struct symbol {
	struct range range; /* empty for an assembler's label */
	const char *name;
	uint32_t unit;	  /* for a private symbol, its source file's rank in the table; else 0 */
	bool is_local;	  /* perhaps only made so by the linker */
	bool is_resolver; /* STT_GNU_IFUNC: the code that chooses a function, under its name */
	bool is_weak;
	bool has_version; /* in its table, rather than in its name */
	bool is_obsolete;
	bool is_label; /* private, of no type and no size: it may lie within a function */
	const struct symbol *function; /* where a label's begins; NULL until that is asked */
};

/* NULL only when out of memory. */
struct symbols *symbols_read(struct workspace *work);
void symbols_free(struct symbols *symbols);

/* The innermost symbol whose size covers `address`, or NULL. */
const struct symbol *symbols_covering(const struct symbols *symbols, uint64_t address);
/* For an address that none covers: the function before it, if that surely reaches so far. */
const struct symbol *symbols_label(struct symbols *symbols, const struct fde_index *fdes,
				   uint64_t address);
/* A symbol that starts at `address`, and a resolver if there is one; or NULL. */
const struct symbol *symbols_starting_at(const struct symbols *symbols, uint64_t address);

struct symbol_span {
	const struct symbol *at;
	size_t len;
};

/* In the order of their addresses. */
struct symbol_span symbols_all(const struct symbols *symbols);
/* All that start where `symbol` does, itself included. */
struct symbol_span symbols_beside(const struct symbols *symbols, const struct symbol *symbol);

/* Appends the ranges of `symbol` and of its hot or cold parts. False when out of memory. */
bool symbols_parts(const struct symbols *symbols, const struct symbol *symbol, struct ranges *out);

/* How many of the source files that were compiled have that base name. */
size_t symbols_count_units(const struct symbols *symbols, const char *base_name);

/* Sets the function and the unit of `place`. */
void symbols_describe(struct symbols *symbols, const struct symbol *symbol, struct place *place);

/* Whether `inner` is a library's own spelling of `outer`, as __libc_malloc is of malloc. */
bool name_is_inner_alias(const char *inner, const char *outer);
