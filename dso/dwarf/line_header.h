/*
 * The header of a DWARF line table, versions 2 to 5: its source files, and the parameters of its
 * program. libdw gives the files only by running the whole program, and drops their checksums.
 */
#pragma once

#include "base/vec.h"
#include "dso/symbolize/workspace.h"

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

struct line_header {
	const char *build_directory;
	struct line_files directories, files; /* numbered as the unit numbers them */
	uint8_t instruction_size, line_range, opcode_base;
	int8_t line_base;
	struct cursor operand_counts, program;
};

#define MD5_SIZE 16

/* `out` must be zero at first, and needs freeing even after failure. */
bool line_header_read(struct workspace *work, const struct line_sections *sections, uint64_t offset,
		      const char *build_directory, struct line_header *out);
void line_header_free(struct line_header *header);

/* A file's full path, whose checksum the workspace then knows; "" if there is no such file. */
const char *line_header_path(struct workspace *work, struct line_header *header, uint64_t file);
