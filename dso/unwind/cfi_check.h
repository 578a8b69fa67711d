/*
 * libdw makes room for every register up to the highest that a CFI program names, and copies them
 * all for each state that it remembers. A few damaged bytes so cost gigabytes. This reads the
 * program first.
 */
#pragma once

#include "dso/names/frames.h"

/* It borrows from the file. */
struct cfi_check {
	struct frame_section section;
	/* From .eh_frame_hdr. Without it all programs are read at once, and one verdict holds. */
	struct cursor search_table;
	uint64_t search_base;
	bool has_verdict, verdict;
};

struct cfi_check cfi_check_eh_frame(const struct elf_file *file);
struct cfi_check cfi_check_debug_frame(const struct elf_file *file);

/* Whether libdw may be asked for the row of that address. */
bool cfi_is_modest(struct cfi_check *check, uint64_t address);
