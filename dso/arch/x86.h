/* The parts of x86's arch that read a function with no unwind information. */
#pragma once

#include "dso/arch/arch.h"

#define REX_WIDE 8

struct x86_instruction {
	const uint8_t *opcode; /* past the prefixes */
	uint8_t rex;	       /* the low four bits */
	unsigned length;
};

/* The length of an instruction that is one byte of opcode and a register or memory operand. */
unsigned x86_operand_length(uint8_t modrm, uint8_t sib);
/* Reads at most CODE_AFTER bytes. Bytes that are no instruction get some length too. */
struct x86_instruction x86_split(const uint8_t *code, unsigned word);
bool x86_find_thunk(const uint8_t *site, unsigned word, struct thunk *out);
struct survey x86_survey(const struct code_window *window, unsigned word);
struct prologue_analysis x86_64_analyze_prologue(const struct code_window *window);
bool x86_64_frame_depth(const struct code_window *window, uint32_t *depth);
