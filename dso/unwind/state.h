/* A thread as unwinding sees it: some registers, and a copy of the top of its stack. */
#pragma once

#include "dso/arch/arch.h"

struct registers {
	uint64_t value[MAX_REGISTERS];
	uint64_t known; /* a bit for each */
};

struct unwind_state {
	const struct arch *arch;
	struct registers registers;
	uint64_t stack_address;
	const uint8_t *stack;
	size_t stack_size;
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

/* False unless the word lies in the copy of the stack. */
static inline bool unwind_state_read(const struct unwind_state *state, uint64_t address,
				     uint64_t *value)
{
	uint64_t at = address - state->stack_address;
	uint32_t narrow;

	if (at > state->stack_size || state->stack_size - at < state->arch->word)
		return false;
	if (state->arch->word == sizeof(*value)) {
		memcpy(value, state->stack + at, sizeof(*value));
		return true;
	}
	memcpy(&narrow, state->stack + at, sizeof(narrow));
	*value = narrow;
	return true;
}
