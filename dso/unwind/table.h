/*
 * The unwind rules of one file, by file offset. Each is compiled on first use, from .eh_frame,
 * .debug_frame, Go's tables or the code itself, and then costs one lookup in a hash table.
 */
#pragma once

#include "dso/unwind/rule.h"

struct unwind_table;

/* Borrows a descriptor or a parked file. NULL if it is no ELF file for `arch`, or out of memory. */
struct unwind_table *unwind_table_open(int ticket, const struct arch *arch);
void unwind_table_close(struct unwind_table *table);
struct cfi_tables *unwind_table_cfi(struct unwind_table *table);

/*
 * The rule at an instruction that was interrupted (`exact`) or at a return address. It lasts as
 * long as the table. NULL only when out of memory.
 */
const struct rule *unwind_table_rule(struct unwind_table *table, uint64_t offset, bool exact);

/* The target of the call that returns to `offset`. False unless that is a direct one. */
bool unwind_table_callee(struct unwind_table *table, uint64_t offset, uint64_t *target);
/* For a function with CFI, how far its stack pointer is below its frame pointer, if that is set. */
bool unwind_table_frame_depth(struct unwind_table *table, uint64_t offset, bool exact,
			      uint32_t *depth);
/* Whether the offset is in the first few instructions that the program runs. */
bool unwind_table_near_entry(const struct unwind_table *table, uint64_t offset);
