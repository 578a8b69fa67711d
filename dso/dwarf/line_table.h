/*
 * From an address to a file and a line, by one unit's line program. libdw sorts the rows of all
 * sequences together, so those of code that the linker discarded, which are left to count up from
 * address 0, fall among the real ones. Here the sequences stay apart.
 */
#pragma once

#include "base/range.h"
#include "dso/dwarf/line_header.h"

struct line_row {
	uint64_t address;
	uint32_t file, line;
};

struct line_sequence {
	struct range range;
	size_t first, count; /* of its rows */
};

struct line_table {
	struct line_header header;
	bool has_run;
	VEC(struct line_row) rows;
	VEC(struct line_sequence) sequences;
};

/*
 * Sets the file and the line of `place`, if the table has them. The first call runs the program,
 * and keeps the sequences that start within `code`.
 */
void line_table_describe(struct workspace *work, struct line_table *table, struct range code,
			 uint64_t address, struct place *place);
void line_table_free(struct line_table *table);
