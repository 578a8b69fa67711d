/* Finds a file's symbol tables, and walks them. */
#pragma once

#include "dso/elf/file.h"

/* A zeroed one is empty. It borrows from its file. */
struct symtab {
	const struct elf_file *file;
	Elf_Data *entries;
	size_t count;
	struct cursor strings;	/* they end in a NUL */
	struct cursor versions; /* .gnu.version, for a dynamic table */
	bool is_damaged;	/* and so empty */
};

/* Each gives an empty table if the file has none, or is closed. */
struct symtab symtab_static(const struct elf_file *file);
struct symtab symtab_dynamic(const struct elf_file *file);
/* The section .symtab, or in a stripped file .dynsym. */
struct symtab symtab_fullest(const struct elf_file *file);

struct elf_symbol {
	size_t index;
	const char *name; /* "" if it has none */
	GElf_Sym entry;
};

/* False if the table has no symbol at `symbol->index`. */
bool symtab_read(const struct symtab *table, struct elf_symbol *symbol);
/* Steps to the next symbol that the file defines. A zeroed one is before the first. */
bool symtab_next(const struct symtab *table, struct elf_symbol *symbol);
#define symtab_each(symbol, table) for (struct elf_symbol symbol = {}; symtab_next(table, &symbol);)

/* Whether the symbol is of a version that is only kept for old programs. */
bool symtab_is_obsolete(const struct symtab *table, size_t index);
