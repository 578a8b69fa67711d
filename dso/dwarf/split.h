/*
 * Split DWARF: finds the unit that a skeleton stands for, in a .dwo file or a .dwp package.
 *
 * libdw would only look at the path where the file was built, and before 0.191 cannot read
 * packages. So it is given the unit's DIEs alone, and what they index (strings, addresses and range
 * lists, partly in the binary) is looked up in split_forms.h.
 */
#pragma once

#include "dso/dwarf/split_forms.h"
#include "dso/symbolize/workspace.h"

struct split {
	struct dwarf_file file;
	Dwarf_Die die;
	struct split_tables tables;
};

/* The packages of one binary, opened as they are needed. Zeroed, it has none yet. */
struct packages {
	VEC(struct repacked) opened;
	unsigned attempt;
	bool are_exhausted;
};

/* False unless `skeleton` is the DIE of a skeleton unit. The strings are its file's. */
bool split_wanted(Dwarf_Die *skeleton, struct dwarf_link *out);
bool split_find_unit(const struct dwarf_file *file, const struct cookie *id, Dwarf_Die *out);

/* NULL if `skeleton`, a unit of `main`, is none; or, with a warning, if its unit is not found. */
struct split *split_open(struct workspace *work, struct packages *packages,
			 const struct dwarf_file *main, Dwarf_Die *skeleton);
void split_close(struct split *split);
/* After the units that came from them. */
void packages_close(struct packages *packages);
