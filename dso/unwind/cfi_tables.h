/*
 * Finds the call frame information for an address, wherever its binary keeps that. .eh_frame_hdr
 * is only a short cut: the first address for which it has no answer has all FDEs listed.
 */
#pragma once

#include "dso/dwarf/fde_index.h"
#include "dso/elf/repack.h"
#include "dso/unwind/cfi_check.h"

/* The rows of one function. */
struct cfi_table {
	struct frame_entry entry;
	struct repacked image;
	Dwarf_CFI *rows; /* NULL if they cannot be read */
};

struct cfi_tables {
	const struct elf_file *file;
	int ticket;
	const char *path; /* of the file, to find its debug file by; NULL if none is wanted */
	int root;	  /* a ticket for the directory that the path starts from, or -1 */
	struct frames_header header;
	struct frame_section eh_frame;
	struct fde_index index;
	struct cfi_table last;
};

/* They borrow the file, and the descriptor or parked file that it was opened from. */
void cfi_tables_open(struct cfi_tables *tables, const struct elf_file *file, int ticket);
void cfi_tables_close(struct cfi_tables *tables);

/* Returns the table that has the row, or NULL. The row is to be freed; both last until the next. */
struct cfi_table *cfi_tables_find(struct cfi_tables *tables, uint64_t address, Dwarf_Frame **row);
/* The code that the FDE for `address` covers. Empty if there is none. */
struct range cfi_tables_bounds(struct cfi_tables *tables, uint64_t address);
