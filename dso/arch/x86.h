/* x86's instructions, and the parts of its arch that read a function with no unwind information. */
#pragma once

#include "base/cursor.h"
#include "dso/arch/arch.h"

#define REX_WIDE 8

struct x86_instruction {
	const uint8_t *start;
	const uint8_t *opcode; /* past the prefixes */
	uint8_t rex;	       /* the low four bits */
	unsigned length;
};

static inline int64_t x86_signed(const uint8_t *operand, size_t size)
{
	struct cursor in = cursor_over(operand, size);

	return sign_extend(cursor_little_endian(&in, size), 8 * size);
}

/* Of a register, from its number in instructions. */
static inline unsigned x86_dwarf_number(unsigned word, unsigned number)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5 };

	return word == 8 && number < ARRAY_SIZE(numbers) ? numbers[number] : number;
}

/* Reads at most CODE_AFTER bytes. Bytes that are no instruction get some length too. */
struct x86_instruction x86_split(const uint8_t *code, unsigned word);
struct flow x86_flow(struct x86_instruction in);
bool x86_moves_sp(const struct code_reader *reader, uint64_t at, uint64_t end);
enum trace_result x86_trace(const struct code_reader *reader, uint64_t entry, uint64_t site,
			    bool exact, struct frame_layout *layout);
bool x86_frame_depth(const struct code_reader *reader, uint64_t entry, uint64_t site, bool exact,
		     uint32_t *depth);
bool x86_find_thunk(const uint8_t *site, unsigned word, struct thunk *out);
struct entry_scan x86_scan_entry(const struct code_window *window, unsigned word);
