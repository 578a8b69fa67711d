/* A binary's DWARF with its linked files, and the compilation unit that holds an address. */
#pragma once

#include "dso/dwarf/line_table.h"
#include "dso/dwarf/split.h"

struct dwarf_unit {
	struct dwarf_units *all;
	Dwarf_Die die;		  /* in the split unit, where there is one */
	struct line_table *lines; /* or NULL */
	struct split_unit *split; /* or NULL */
	bool is_foreign;	  /* the split unit has proved to be of another build */
	struct die_scope *root;	  /* left to scopes.h */
};

struct unit_span {
	struct range range;
	Dwarf_Off offset; /* of the unit in .debug_info */
};

struct dwarf_units {
	struct dso_module *mod;
	struct range code;
	struct dwarf_file main, alt;
	struct dwp_files packages;
	VEC(struct unit_span) spans;
	bool has_scanned;
	struct map by_offset;
	struct map numbers;	/* by Dwarf_CU and the hash of its base name */
	struct map line_tables; /* by Dwarf_CU */
	struct map copies; /* for scopes.h: (unit, an abstract DIE) to an address of its own code */
	struct map siblings; /* for siblings.h: (DIE, 0) to its number, and (scope, 1) once read */
};

/* False if the binary has no DWARF that can be read. `units` needs closing either way. */
bool units_open(struct dwarf_units *units, struct dso_module *mod);
void units_close(struct dwarf_units *units);

/* Counts from 0 through all the units that claim `address`, and then gives NULL. */
struct dwarf_unit *units_find(struct dwarf_units *units, uint64_t address, size_t n);

/*
 * The path of the file that an attribute of `die` numbers, or "". The DIE was reached from `unit`,
 * but with LTO or dwz it may lie in another, which has its own numbers.
 */
const char *unit_file(const struct dwarf_unit *unit, Dwarf_Die *die, unsigned attribute);

/* Of the units compiled from a file of that base name, which one holds `die`, from 1; else 0. */
size_t units_number(struct dwarf_units *units, Dwarf_Die *die, const char *base_name);
