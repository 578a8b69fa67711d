/*
 * The running kernel's function names. Reading them from the kernel is slow, so the sorted table is
 * kept in the store for as long as the boot and its modules stay the same.
 */
#pragma once

#include "base/range.h"
#include "dso/store/store.h"

#define KALLSYMS "/proc/kallsyms"

struct kallsyms {
	const struct kernel_symbol *symbols;
	size_t count;
	const char *names;
	size_t names_size;
	struct buffer built; /* what these point into: this, or else... */
	void *mapped;
	size_t mapped_size;
};

/* Where the kernel's code starts; 0 if its addresses are hidden from us. */
uint64_t kallsyms_text_start(void);
/* `modules` tells one set of loaded modules from another. On failure the table is empty. */
void kallsyms_load(struct kallsyms *table, const struct store *store, bool may_write,
		   const struct cookie *modules);
/*
 * From a file like KALLSYMS: all, or the lines of one `module`, which is "[NAME]" or "" for the
 * image. Gives the address of the symbol `anchor`, or else 0.
 */
uint64_t kallsyms_read(struct kallsyms *table, const char *path, const char *module,
		       const char *anchor);
/* NULL if no function is there. */
const char *kallsyms_find(const struct kallsyms *table, uint64_t address, struct range *range);
void kallsyms_free(struct kallsyms *table);
