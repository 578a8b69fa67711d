/*
 * Takes apart the arguments of an SDT note, which are operands as the compiler wrote them for the
 * assembler: AT&T or Intel syntax on x86, and aarch64's.
 */
#pragma once

#include "base/util.h"

#define SDT_MAX_ARGUMENTS 12

struct cpu_register {
	char name[8];	   /* as tracefs has it; empty if there is no register */
	uint16_t saved_at; /* in the kernel's struct pt_regs */
	uint8_t shift, bits;
};

/* By any of the assembler's names for it. `machine` is ELF's: aarch64, or else x86. */
bool cpu_register_find(unsigned machine, const char *name, struct cpu_register *found);

enum operand_kind {
	OPERAND_UNKNOWN,
	OPERAND_CONSTANT, /* the displacement, plus the symbol's address if there is one */
	OPERAND_REGISTER,
	OPERAND_MEMORY, /* at symbol + displacement + base + index * scale */
};

struct operand {
	enum operand_kind kind;
	unsigned size;
	bool is_signed, is_float;
	struct cpu_register base, index;
	unsigned scale;
	int64_t displacement;
	char symbol[256];
	bool is_from_got; /* the symbol stands for its distance from the GOT */
	const char *text; /* as it was written, for messages */
	int text_len;
};

/* Takes the next of the list. False at its end. `machine` is ELF's. */
bool operand_next(const char **list, unsigned machine, struct operand *operand);
/* Where the kernel saves the program counter. */
unsigned operand_pc_saved_at(unsigned machine);
