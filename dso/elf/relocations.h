/* Reads the relocations that a binary leaves to the dynamic linker. */
#pragma once

#include "dso/elf/file.h"

struct relocation {
	enum relocation_kind {
		RELOCATION_OTHER,
		RELOCATION_SYMBOL,   /* the slot gets the address of `symbol` */
		RELOCATION_RESOLVED, /* it gets what the function at `addend` returns */
		RELOCATION_RELATIVE, /* it gets `addend`, moved with the file */
	} kind;
	uint64_t slot;
	uint32_t symbol; /* an index into .dynsym */
	uint64_t addend; /* 0 where it is kept in the slot itself */
};

/* False if `section` holds no such relocations, or not so many. */
bool relocation_read(const struct elf_file *file, Elf_Scn *section, size_t index,
		     struct relocation *out);
