/*
 * Split DWARF: finds the unit that a skeleton stands for, in a .dwo file or a .dwp package, and
 * reads the strings and address ranges of DIEs.
 *
 * libdw looks for a .dwo only where it was built and beside the binary, never in the store or a
 * bundle, and before 0.191 cannot read packages: of a program's 4 units, 0.188 found all as .dwo
 * files and none in a .dwp. So it is given the unit's DIEs alone, and the tables that they index,
 * which lie partly in the binary, are read here.
 */
#pragma once

#include "base/range_sort.h"
#include "dso/dwarf/dwarf_file.h"
#include "dso/dwarf/module.h"

struct split_unit {
	struct dwarf_file file;
	Dwarf_Die die;
	Dwarf_Half version;
	uint8_t address_size, offset_size;
	Dwarf_Addr base_address;
	struct cursor dies;
	struct cursor strings, string_offsets;
	struct cursor addresses;
	struct cursor range_lists, range_list_offsets;
};

/* A string that `die` has itself, or NULL. Here and below, `split` is NULL for any other unit. */
const char *die_string(const struct split_unit *split, Dwarf_Die *die, unsigned attribute);

/* Replaces `out` with the DIE's ranges that start within `code`. False when out of memory. */
bool die_ranges(const struct split_unit *split, Dwarf_Die *die, struct range code,
		struct ranges *out);

/* The packages of one binary, opened as they are needed. Zeroed, it has none yet. */
struct dwp_files {
	VEC(struct repacked) opened;
	unsigned attempt;
	bool are_exhausted;
};

/* False unless `skeleton` is the DIE of a skeleton unit. The strings are its file's. */
bool split_link(Dwarf_Die *skeleton, struct dwarf_link *out);
bool split_find_unit(const struct dwarf_file *file, const struct cookie *id, Dwarf_Die *out);

/* NULL if `skeleton`, a unit of `main`, is none; or, with a warning, if its unit is not found. */
struct split_unit *split_open(struct dso_module *mod, struct dwp_files *packages,
			      const struct dwarf_file *main, Dwarf_Die *skeleton);
void split_close(struct split_unit *split);
/* After the units that came from them. */
void dwp_files_close(struct dwp_files *packages);
