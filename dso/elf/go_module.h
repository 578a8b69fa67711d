/* Finds Go's function table in a file, and the addresses from which its offsets count. */
#pragma once

#include "dso/elf/file.h"

/* Each is named for the release that brought it, and is the first word of the table. */
#define GO_LAYOUT_1_16 0xfffffffa
#define GO_LAYOUT_1_18 0xfffffff0
#define GO_LAYOUT_1_20 0xfffffff1

/* The last release that this was checked against. */
#define GO_NEWEST_RELEASE 27
#define GO_MODULE_LAYOUTS 3

struct go_module {
	uint32_t layout;
	uint8_t instruction_size, word;
	uint64_t function_count;
	struct cursor names, unit_files, file_names, values, functions;
	uint64_t text;		/* what functions count from; 0 before Go 1.18 */
	uint64_t function_data; /* what inline trees count from; 0 before 1.18, or if unknown */
	uint64_t function_data_guesses[GO_MODULE_LAYOUTS]; /* one for each layout of the module */
};

bool go_module_find(const struct elf_file *file, struct go_module *out);
/* 27 for Go 1.27. 0 if the file does not say, as before Go 1.18. */
unsigned go_release(const struct elf_file *file);
