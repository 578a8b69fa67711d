/* Finds the call frame information for an address, wherever its file keeps that. */
#pragma once

#include "dso/dwarf/dwarf_file.h"
#include "dso/unwind/cfi_check.h"

struct cfi_table {
	Dwarf_CFI *rows;
	struct cfi_check check;
};

struct cfi_tables {
	const struct elf_file *file;
	int ticket;
	struct cfi_table eh_frame, debug_frame;
	bool tried_debug_frame;
	struct dwarf_file dwarf;
};

/* They borrow the file, and the descriptor or parked file that it was opened from. */
void cfi_tables_open(struct cfi_tables *tables, const struct elf_file *file, int ticket);
void cfi_tables_close(struct cfi_tables *tables);

/* The row is to be freed. Returns the table that has it, or NULL if none does. */
struct cfi_table *cfi_tables_find(struct cfi_tables *tables, uint64_t address, Dwarf_Frame **row);
