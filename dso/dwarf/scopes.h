/*
 * Which function, and which inlined calls within it, hold an address. A scope's children are listed
 * when an address first falls in it, so the DIEs of functions that were not hit are skipped, and
 * the rest are read once. dwarf_getscopes() reads the unit for each address: for 2,000 addresses
 * in libstdc++, version 0.188 took 884 ms where this takes 17, and in glibc 62 ms against 11.
 */
#pragma once

#include "dso/dwarf/units.h"

struct scope_span {
	struct range range;
	struct die_scope *scope;
};

struct scope_spans {
	struct scope_span *at;
	size_t len;
};

/* A unit, a function or an inlined call. */
struct die_scope {
	Dwarf_Die die;
	struct scope_spans children;
	enum {
		UNLISTED,
		LISTED_QUICKLY,
		LISTED
	} state;
	/* For its user to fill in. */
	const struct die_function *function;
	const char *call_file;
	uint32_t call_line;
};

/* Each is NULL if there is none. */
struct die_scope *scopes_function(struct dwarf_unit *unit, uint64_t address);
struct die_scope *scopes_call(struct dwarf_unit *unit, struct die_scope *outer, uint64_t address);

/* The unit's functions that start at `address`: several if a linker has folded them. */
struct scope_spans scopes_starting_at(struct dwarf_unit *unit, uint64_t address);

/*
 * An address in the unit's out-of-line copy of a function, given by its abstract DIE, or 0.
 * `is_nested` says that it is declared within another function, and so takes a longer search.
 */
uint64_t scopes_copy_of(struct dwarf_unit *unit, const Dwarf_Die *origin, bool is_nested);

/* The abstract DIE of which `die` is an instance, or else `die` itself. */
Dwarf_Die die_origin(Dwarf_Die die);
