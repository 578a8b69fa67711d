/*
 * Makes the rule for an offset of a file, from its CFI, Go's tables or the code itself. Nothing is
 * remembered here: table.h does that, and says what each answer means.
 */
#pragma once

#include "dso/elf/go_table.h"
#include "dso/unwind/cfi_tables.h"
#include "dso/unwind/table.h"
#include "dso/unwind/traced.h"

struct unwind_file {
	const struct arch *arch;
	int ticket;
	struct elf_file elf;
	struct go_table *go;
	struct cfi_tables cfi;
	struct code_source code;
	struct arena *arena; /* for the expressions of rules */
};

/* `file` starts as zeroes, and is to be closed even on failure. */
bool unwind_file_open(struct unwind_file *file, int ticket, const struct arch *arch,
		      struct arena *arena);
void unwind_file_close(struct unwind_file *file);

/* Each takes a draft that is all zeroes. This one is false when out of memory. */
bool compile_best(struct unwind_file *file, uint64_t offset, bool exact, struct rule *rule);
/* False unless a plain row of CFI is all that there is to know of the instructions at `offsets`. */
bool compile_row(struct unwind_file *file, uint64_t offset, struct rule *rule,
		 struct range *offsets);
void compile_traced(const struct unwind_file *file, uint64_t offset, bool exact, struct rule *rule);
void compile_since(const struct unwind_file *file, uint64_t entry, uint64_t offset, bool exact,
		   struct rule *rule);

struct entry_scan unwind_file_scan(const struct unwind_file *file, uint64_t offset, bool exact);
struct flow unwind_file_flow(const struct unwind_file *file, uint64_t offset);
bool unwind_file_callee(const struct unwind_file *file, uint64_t offset, uint64_t *target);
bool unwind_file_frame_depth(struct unwind_file *file, uint64_t offset, bool exact,
			     uint32_t *depth);
