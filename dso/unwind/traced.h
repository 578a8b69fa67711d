/* Rules that are worked out from a file's instructions. Each says in `trace` how far it holds. */
#pragma once

#include "dso/elf/file.h"
#include "dso/unwind/rule.h"

struct file_code {
	const struct arch *arch;
	const struct elf_file *file;
	int fd;
};

/* By following the code from an address on to the way out of its function. */
void rule_from_exit(struct rule *rule, const struct file_code *code, uint64_t address, bool exact);
/* By following it from a function's entry to the address. */
void rule_from_entry(struct rule *rule, const struct file_code *code, uint64_t entry,
		     uint64_t address, bool exact);
/* Whether the stack pointer moves within a range, to which therefore no one rule can apply. */
bool code_moves_sp(const struct file_code *code, uint64_t offset, uint64_t size);
