/*
 * A DIE's strings and address ranges. In a split unit these are indices into tables that libdw is
 * not given (see split.h), and are looked up here. For any other, pass NULL and libdw does it.
 */
#pragma once

#include "base/range_sort.h"
#include "dso/dwarf/dwarf_file.h"

struct split_tables {
	Dwarf_Half version;
	uint8_t address_size, offset_size;
	Dwarf_Addr base_address;
	struct cursor dies;
	struct cursor strings, string_offsets;
	struct cursor addresses;
	struct cursor range_lists, range_list_offsets;
};

/* A string that `die` has itself, or NULL. */
const char *die_string(const struct split_tables *tables, Dwarf_Die *die, unsigned attribute);

/* Replaces `out` with the DIE's ranges that start within `code`. False when out of memory. */
bool die_ranges(const struct split_tables *tables, Dwarf_Die *die, struct range code,
		struct ranges *out);
