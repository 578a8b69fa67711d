/* A thread as unwinding sees it: some registers, and a copy of the top of its stack. */
#pragma once

#include "dso/arch/arch.h"

struct registers {
	uint64_t value[MAX_REGISTERS];
	uint64_t known; /* a bit for each */
};

struct stack_piece {
	uint64_t address;
	const uint8_t *bytes;
	size_t size;
};

struct unwind_state {
	const struct arch *arch;
	struct registers registers;
	uint64_t stack_address;
	const uint8_t *stack;
	size_t stack_size;
	struct stack_piece other; /* optional: of the stack that the thread has switched from */
};

static inline bool unwind_state_register(const struct unwind_state *state, uint64_t number,
					 uint64_t *value)
{
	if (number >= MAX_REGISTERS || !(state->registers.known >> number & 1))
		return false;
	*value = state->registers.value[number];
	return true;
}

static inline void unwind_state_set(struct unwind_state *state, unsigned number, uint64_t value)
{
	state->registers.value[number] = value;
	state->registers.known |= UINT64_C(1) << number;
}

/* Wraps the result of address arithmetic as the machine would. */
static inline uint64_t unwind_state_wrap(const struct unwind_state *state, uint64_t value)
{
	return state->arch->word == 4 ? (uint32_t)value : value;
}

static inline bool stack_piece_read(struct stack_piece piece, uint64_t address, unsigned word,
				    uint64_t *value)
{
	uint64_t at = address - piece.address;
	uint32_t narrow;

	if (at >= piece.size || piece.size - at < word)
		return false;
	if (word == sizeof(*value)) {
		memcpy(value, piece.bytes + at, sizeof(*value));
		return true;
	}
	memcpy(&narrow, piece.bytes + at, sizeof(narrow));
	*value = narrow;
	return true;
}

/* False unless the word lies in the copy of a stack. */
static inline bool unwind_state_read(const struct unwind_state *state, uint64_t address,
				     uint64_t *value)
{
	struct stack_piece top = { .address = state->stack_address,
				   .bytes = state->stack,
				   .size = state->stack_size };

	return stack_piece_read(top, address, state->arch->word, value) ||
	       stack_piece_read(state->other, address, state->arch->word, value);
}
