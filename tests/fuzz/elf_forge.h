/*
 * Wraps the parts of an input into an ELF file, so that mutations fall on what we parse and not on
 * headers that libelf would refuse. One executable segment holds the whole file. Section `i` has
 * the address and the offset FORGED_AT(i), and is cut short where the next begins.
 */
#pragma once

#include <elf.h>

#include "tests/fuzz/fuzz.h"

#define FORGED_SIZE 0x1000
#define FORGED_AT(index) (((uint64_t)(index) + 1) * FORGED_SIZE)

struct forged_section {
	const char *name;
	uint32_t type;
	uint32_t link; /* counted from 1 */
};

/* Takes a part for each section. An empty part leaves its section without a name. */
int elf_forge(unsigned machine, const struct forged_section *sections, size_t count,
	      struct cursor *in);

/* For seeds: a symbol table with one global function at FORGED_AT(0), then its strings. */
void put_symbol_parts(struct buffer *seed, const char *name, uint64_t size);
