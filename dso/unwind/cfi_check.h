/*
 * libdw makes room for every register up to the highest that a CFI program names, and copies them
 * all for each state that it remembers. One damaged directive that names register 20,000,000 cost
 * version 0.188 over 300 MB. So this reads the program first. It also reads past the one wrong
 * directive that gcc is known to write, which libdw can only obey.
 */
#pragma once

#include "dso/dwarf/cfi.h"

/* It borrows from the file. */
struct cfi_check {
	struct frame_section section;
	/* From .eh_frame_hdr. Without it all programs are read at once, and one verdict holds. */
	struct cursor search_table;
	uint64_t search_base;
	bool has_verdict, verdict;
	struct fde_list list; /* made on demand, in place of a search table */
	bool has_list;
};

struct cfi_check cfi_check_eh_frame(const struct elf_file *file);
struct cfi_check cfi_check_debug_frame(const struct elf_file *file);
void cfi_check_free(struct cfi_check *check);

/* Whether libdw may be asked for the row of that address. */
bool cfi_is_bounded(struct cfi_check *check, uint64_t address);

/* Picks out the directives that set the CFA's offset to `offset` by mistake. */
struct stray_test {
	uint64_t offset;
	bool (*is_stray)(const void *context, uint64_t location);
	const void *context;
};

/* The CFA's offset at `address` without those. False if none comes before it in its function. */
bool cfi_offset_without_strays(struct cfi_check *check, uint64_t address,
			       const struct stray_test *test, uint64_t *offset);
