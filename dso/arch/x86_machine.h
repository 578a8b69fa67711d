/*
 * A machine that runs instructions on symbols, not numbers. It follows the moves and the additions
 * of constants by which functions build and take down frames. Any other result is a new symbol.
 */
#pragma once

#include "dso/arch/x86.h"

/* By their numbers in instructions. Each is also the symbol for what it held at the start. */
enum {
	X86_AX,
	X86_CX,
	X86_DX,
	X86_BX,
	X86_SP,
	X86_BP,
	X86_SI,
	X86_DI,
	X86_REGISTERS = 16,
};

enum {
	SYMBOL_ZERO = X86_REGISTERS,
	SYMBOL_UNKNOWN, /* which is not even equal to itself */
	FIRST_NEW_SYMBOL,
	MOST_SYMBOLS = 16384,
};

#define MOST_STORES 16

struct term {
	uint32_t symbol;
	int32_t offset;
};

/* What all ways through a function share. */
struct x86_symbols {
	size_t count;
	struct term loaded_from[MOST_SYMBOLS]; /* SYMBOL_UNKNOWN for one that was computed */
	uint64_t address[MOST_SYMBOLS];	       /* for one that is a constant of 64 bits; else 0 */
};

struct x86_machine {
	struct x86_symbols *symbols;
	unsigned word;
	struct term registers[X86_REGISTERS];
	/* Pushes, and what else may lead back to the caller's frame. */
	struct x86_store {
		struct term address, value;
	} stores[MOST_STORES];
	unsigned store_count;
	struct term highest_call; /* the stack pointer at it; unknown if there was none */
	bool has_grown_in_loop;
};

static inline bool term_equals(struct term a, struct term b)
{
	return a.symbol == b.symbol && a.offset == b.offset && a.symbol != SYMBOL_UNKNOWN;
}

static inline struct term term_plus(struct term term, int64_t amount)
{
	return (struct term){ .symbol = term.symbol, .offset = (int32_t)(term.offset + amount) };
}

/* Where the value lay at the start; SYMBOL_UNKNOWN unless it was loaded and not changed since. */
static inline struct term x86_origin(const struct x86_machine *machine, struct term value)
{
	return value.offset ? (struct term){ .symbol = SYMBOL_UNKNOWN } :
			      machine->symbols->loaded_from[value.symbol];
}

/* A JIT jumps far through a register that it has set to a constant. */
static inline bool x86_is_address(const struct x86_machine *machine, struct term value,
				  uint64_t *address)
{
	*address = machine->symbols->address[value.symbol] + value.offset;
	return machine->symbols->address[value.symbol];
}

void x86_machine_start(struct x86_machine *machine, struct x86_symbols *symbols, unsigned word);
void x86_push(struct x86_machine *machine, struct term value);
void x86_forget_sp(struct x86_machine *machine);
bool x86_has_stored(struct x86_machine *machine, struct term address);
struct term x86_load(struct x86_machine *machine, struct term address);
/* The value of an instruction's register or memory operand. */
struct term x86_operand(struct x86_machine *machine, struct x86_instruction in);
/* Whether it calls a function. */
bool x86_is_call(struct x86_instruction in, unsigned word);
/* A call is taken to return, and to spare all but its result: code uses only what it does spare. */
void x86_execute(struct x86_machine *machine, struct x86_instruction in);
