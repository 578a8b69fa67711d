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
/* The same, past the store. */
void kallsyms_read_running(struct kallsyms *table);
/* Those of one module. */
void kallsyms_read_module(struct kallsyms *table, const char *name);
/* From a file like KALLSYMS, without the modules. Gives the address of `symbol`, or else 0. */
uint64_t kallsyms_read_image(struct kallsyms *table, const char *path, const char *symbol);
/* NULL if no function is there. */
const char *kallsyms_find(const struct kallsyms *table, uint64_t address, struct range *range);
void kallsyms_free(struct kallsyms *table);
