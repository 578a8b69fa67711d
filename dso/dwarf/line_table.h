/*
 * From an address to a file and a line, by one unit's line table, of DWARF 2 to 5.
 *
 * libdw sorts the rows of all sequences together, so those of code that the linker discarded, which
 * count up from address 0, fall among the real ones. In a small program from which --gc-sections
 * had dropped one long function, dwarf_getsrc_die() of 0.188 gave another line for 583 of 1,789
 * addresses. For 2,000 addresses in 124 MB of C++ it took 299 ms and 91 MB, where this takes 28 ms
 * and 15 MB. It also drops the files' checksums.
 */
#pragma once

#include "dso/dwarf/module.h"

struct line_sections {
	struct cursor line, str, line_str;
};

struct line_file {
	const char *name;
	uint64_t directory;
	const uint8_t *md5; /* or NULL */
	const char *path;   /* made when first asked for */
};

struct line_files {
	struct line_file *at;
	size_t len, cap;
};

struct line_row {
	uint64_t address;
	uint32_t file, line;
};

struct line_sequence {
	struct range range;
	size_t first, count; /* of its rows */
};

struct line_table {
	const char *build_directory;
	struct line_files directories, files; /* numbered as the unit numbers them */
	uint8_t instruction_size, line_range, opcode_base;
	int8_t line_base;
	struct cursor operand_counts, program;
	bool has_run;
	VEC(struct line_row) rows;
	VEC(struct line_sequence) sequences;
};

#define MD5_SIZE 16

/* `out` must be zero at first, and needs freeing even after failure. */
bool line_table_read(struct dso_module *mod, const struct line_sections *sections, uint64_t offset,
		     const char *build_directory, struct line_table *out);

/* A file's full path, whose checksum the module then knows; "" if there is no such file. */
const char *line_table_path(struct dso_module *mod, struct line_table *table, uint64_t file);

/*
 * Sets the file and the line of `place`, if the table has them. The first call runs the program,
 * and keeps the sequences that start within `code`.
 */
void line_table_describe(struct dso_module *mod, struct line_table *table, struct range code,
			 uint64_t address, struct place *place);
void line_table_free(struct line_table *table);
