/*
 * libdw makes room for every register up to the highest that a CFI program names, and copies them
 * all for each state that it remembers. One damaged directive that names register 20,000,000 cost
 * version 0.188 over 300 MB. So this reads the program first. It also reads past the one wrong
 * directive that gcc is known to write, which libdw can only obey.
 */
#pragma once

#include "dso/dwarf/cfi.h"

/* Whether libdw may be given the entry. */
bool cfi_is_bounded(const struct frame_entry *entry);

/* Picks out the directives that set the CFA's offset to `offset` by mistake. */
struct stray_test {
	uint64_t offset;
	bool (*is_stray)(const void *context, uint64_t location);
	const void *context;
};

/* The CFA's offset at `address` without those. False if none comes before it in its function. */
bool cfi_offset_without_strays(const struct frame_entry *entry, uint64_t address,
			       const struct stray_test *test, uint64_t *offset);
