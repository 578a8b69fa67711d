/* A thread as unwinding sees it: some registers, and a copy of the top of its stack. */
#pragma once

#include "dso/arch/arch.h"

struct registers {
	uint64_t value[MAX_REGISTERS];
	uint64_t known; /* a bit for each */
};

struct machine {
	const struct arch *arch;
	struct registers registers;
	uint64_t stack_address;
	const uint8_t *stack;
	size_t stack_size;
};

static inline bool machine_register(const struct machine *machine, uint64_t number, uint64_t *value)
{
	if (number >= MAX_REGISTERS || !(machine->registers.known >> number & 1))
		return false;
	*value = machine->registers.value[number];
	return true;
}

static inline void machine_set(struct machine *machine, unsigned number, uint64_t value)
{
	machine->registers.value[number] = value;
	machine->registers.known |= UINT64_C(1) << number;
}

/* Wraps the result of address arithmetic as the machine would. */
static inline uint64_t machine_wrap(const struct machine *machine, uint64_t value)
{
	return machine->arch->word == 4 ? (uint32_t)value : value;
}

/* False unless the word lies in the copy of the stack. */
static inline bool machine_read(const struct machine *machine, uint64_t address, uint64_t *value)
{
	uint64_t at = address - machine->stack_address;
	uint32_t narrow;

	if (at > machine->stack_size || machine->stack_size - at < machine->arch->word)
		return false;
	if (machine->arch->word == sizeof(*value)) {
		memcpy(value, machine->stack + at, sizeof(*value));
		return true;
	}
	memcpy(&narrow, machine->stack + at, sizeof(narrow));
	*value = narrow;
	return true;
}
