/* Finds a binary's symbol tables, wherever they are kept, and reads their entries. */
#pragma once

#include "dso/symbolize/workspace.h"

/* A zeroed one is empty. */
struct symtab {
	const struct elf_file *file;
	Elf_Data *entries;
	size_t count;
	struct cursor strings;	/* they end in a NUL */
	struct cursor versions; /* .gnu.version, for a dynamic table */
};

/* MiniDebugInfo: an ELF file within a section, with the symbols that .dynsym lacks. */
struct mini_debug {
	struct elf_file file;
	void *image;
};

/* Each gives an empty table if the file has none, or is closed. */
struct symtab symtab_static(struct workspace *work, const struct elf_file *file);
struct symtab symtab_dynamic(struct workspace *work, const struct elf_file *file);
/* `holder` must be zero at first, and must outlive the table. */
struct symtab symtab_mini(struct workspace *work, const struct elf_file *file,
			  struct mini_debug *holder);
void mini_debug_close(struct mini_debug *mini);

/* Returns the entry's name, or NULL if there is no such entry. */
const char *symtab_entry(const struct symtab *table, size_t index, GElf_Sym *out);
/* Whether the entry is of a version that is only kept for old programs. */
bool symtab_is_obsolete(const struct symtab *table, size_t index);
