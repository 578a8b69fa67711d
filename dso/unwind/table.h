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
/* The same, by the way out of the function alone, whatever any table says. */
const struct rule *unwind_table_traced(struct unwind_table *table, uint64_t offset, bool exact);
/* The same, but of RULE_NONE and with what a scan of the code before the address shows. */
const struct rule *unwind_table_scanned(struct unwind_table *table, uint64_t offset, bool exact);

/* For a place in another file. */
#define OFFSET_ELSEWHERE UINT64_MAX

/* The same, for a function that was entered at the offset `entry`. */
const struct rule *unwind_table_rule_since(struct unwind_table *table, uint64_t entry,
					   uint64_t offset, bool exact);

struct flow unwind_table_flow(const struct unwind_table *table, uint64_t offset);
/* For a closure of Go's, the entry of the function that it is written in. */
bool unwind_table_closure_parent(const struct unwind_table *table, uint64_t offset,
				 uint64_t *parent);
/* The target of the call that returns to `offset`. False unless that is a direct one. */
bool unwind_table_callee(struct unwind_table *table, uint64_t offset, uint64_t *target);
/* For a function with CFI, how far its stack pointer is below its frame pointer, if that is set. */
bool unwind_table_frame_depth(struct unwind_table *table, uint64_t offset, bool exact,
			      uint32_t *depth);
/* Whether the offset is in the first few instructions that the program runs. */
bool unwind_table_near_entry(const struct unwind_table *table, uint64_t offset);
