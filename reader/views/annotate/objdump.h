/*
 * Turns bytes into instructions, by GNU objdump. It gets the bytes alone, in a file with no name,
 * and so parses no untrusted ELF, follows no debug links, and invents no names.
 */
#pragma once

#include "base/range.h"
#include "base/vec.h"
#include "dso/elf/file.h"

enum asm_syntax {
	SYNTAX_ATT,
	SYNTAX_INTEL,
};

struct objdump_options {
	const char *program; /* NULL for the usual ones */
	enum asm_syntax syntax;
};

struct decoded_instruction {
	struct range range;
	const char *text;
	uint64_t target; /* of a direct jump or call, or 0 */
};

struct disassembly {
	VEC(struct decoded_instruction) instructions;
	struct arena arena;
};

/* Decodes `code`, which lies at `address` in a file with that header. An error says what to do. */
bool objdump_run(const struct objdump_options *options, const GElf_Ehdr *header, struct cursor code,
		 uint64_t address, struct disassembly *out, struct error *err);
void disassembly_free(struct disassembly *disassembly);
