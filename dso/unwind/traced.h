/* Rules that are worked out from instructions. Each says in `trace` how far it holds. */
#pragma once

#include "base/range.h"
#include "dso/unwind/rule.h"

/* A file's code, or a process's. */
struct code_source {
	const struct arch *arch;
	/* Returns how much of it there was. */
	size_t (*read)(void *context, uint64_t address, void *to, size_t size);
	bool (*is_end)(void *context, uint64_t address); /* optional, as in a code_reader */
	void *context;
};

/* By following the code from an address on to the way out of its function. */
void rule_from_exit(struct rule *rule, const struct code_source *code, uint64_t address,
		    bool exact);
/* By following it from a function's entry to the address. */
void rule_from_entry(struct rule *rule, const struct code_source *code, uint64_t entry,
		     uint64_t address, bool exact);
/* How far the stack pointer is below the frame pointer there. False if that may vary. */
bool code_frame_depth(const struct code_source *code, uint64_t entry, uint64_t address, bool exact,
		      uint32_t *depth);
/* Whether the stack pointer moves within a range, to which therefore no one rule can apply. */
bool code_moves_sp(const struct code_source *code, struct range range);
bool code_follows_call(const struct code_source *code, uint64_t address);
