#include "dso/arch/x86_machine.h"

#define REX_BASE 1
#define REX_INDEX 2
#define REX_REG 4

static const struct term unknown = { .symbol = SYMBOL_UNKNOWN };

/*
 * What each opcode overwrites, beyond the cases that are followed: its register operand (r), its
 * register or memory operand (m), both (x), or the accumulator (a). What the tables leave out, as
 * bytes and the results of vector instructions, no function uses to find its frame again.
 */
static const char one_byte[] = ".m.raa...m.raa...m.raa...m.raa...m.raa...m.raa...m.raa.........."
			       "...................................r.....r.r...................."
			       ".......x................a........a...........a.................."
			       ".m...............m.m...................................m........";
/* After 0x0f. */
static const char two_byte[] = ".....a......................................rr.................."
			       "rrrrrrrrrrrrrrrrr..............................................."
			       "....................................mm.....mmm.r...m..rrr...rrrr"
			       ".x.....................r........................................";

_Static_assert(sizeof(one_byte) == 257 && sizeof(two_byte) == 257, "a letter for each opcode");

static struct term new_symbol(struct x86_machine *machine, struct term loaded_from,
			      uint64_t address)
{
	struct x86_symbols *symbols = machine->symbols;

	if (symbols->count == MOST_SYMBOLS)
		return unknown;
	symbols->loaded_from[symbols->count] = loaded_from;
	symbols->address[symbols->count] = address;
	return (struct term){ .symbol = symbols->count++ };
}

void x86_machine_start(struct x86_machine *machine, struct x86_symbols *symbols, unsigned word)
{
	*machine =
		(struct x86_machine){ .symbols = symbols, .word = word, .highest_call = unknown };
	for (unsigned number = 0; number < X86_REGISTERS; number++)
		machine->registers[number].symbol = number;
	for (symbols->count = 0; symbols->count < FIRST_NEW_SYMBOL;)
		new_symbol(machine, unknown, 0);
}

static struct x86_store *find_store(struct x86_machine *machine, struct term address)
{
	for (unsigned i = 0; i < machine->store_count; i++)
		if (term_equals(machine->stores[i].address, address))
			return &machine->stores[i];
	return NULL;
}

bool x86_has_stored(struct x86_machine *machine, struct term address)
{
	return find_store(machine, address);
}

struct term x86_load(struct x86_machine *machine, struct term address)
{
	const struct x86_store *stored = find_store(machine, address);

	if (address.symbol == SYMBOL_UNKNOWN)
		return unknown;
	return stored ? stored->value : new_symbol(machine, address, 0);
}

/* The stack pointer, or a register that the caller wants back. */
static bool is_worth_storing(const struct x86_machine *machine, struct term value)
{
	return value.symbol == X86_SP || value.symbol == X86_BX || value.symbol == X86_BP ||
	       (value.symbol >= (machine->word == 4 ? X86_SI : 12) && value.symbol < X86_REGISTERS);
}

static void store(struct x86_machine *machine, struct term address, struct term value,
		  bool may_matter)
{
	struct x86_store *stored = find_store(machine, address);

	if (!stored && address.symbol != SYMBOL_UNKNOWN &&
	    machine->store_count < (is_worth_storing(machine, value) ? MOST_STORES :
				    may_matter			     ? MOST_STORES / 2 :
								       0))
		stored = &machine->stores[machine->store_count++];
	if (stored)
		*stored = (struct x86_store){ .address = address, .value = value };
}

/* The stack pointer gets a symbol of its own, so that what is stored above it can be found. */
static void set(struct x86_machine *machine, unsigned number, struct term value)
{
	machine->registers[number] = number == X86_SP && value.symbol == SYMBOL_UNKNOWN ?
					     new_symbol(machine, unknown, 0) :
					     value;
}

void x86_forget_sp(struct x86_machine *machine)
{
	set(machine, X86_SP, unknown);
}

void x86_push(struct x86_machine *machine, struct term value)
{
	struct term *sp = &machine->registers[X86_SP];

	*sp = term_plus(*sp, -(int)machine->word);
	store(machine, *sp, value, true);
}

static struct term pop(struct x86_machine *machine)
{
	struct term *sp = &machine->registers[X86_SP], value = x86_load(machine, *sp);

	*sp = term_plus(*sp, machine->word);
	return value;
}

static unsigned reg_of(struct x86_instruction in)
{
	return (in.opcode[1] >> 3 & 7) | (in.rex & REX_REG ? 8 : 0);
}

static unsigned base_of(struct x86_instruction in, uint8_t field)
{
	return (field & 7) | (in.rex & REX_BASE ? 8 : 0);
}

static bool is_in_register(struct x86_instruction in)
{
	return in.opcode[1] >= 0xc0;
}

static struct term address_of(const struct x86_machine *machine, struct x86_instruction in)
{
	const uint8_t *at = in.opcode + 1;
	unsigned mod = *at >> 6;

	if ((*at & 7) == X86_SP && ((*++at >> 3 & 7) != X86_SP || (in.rex & REX_INDEX)))
		return unknown;
	if (!mod && (*at & 7) == X86_BP) /* a variable of the program's */
		return (struct term){ .symbol = SYMBOL_ZERO };
	return term_plus(machine->registers[base_of(in, *at)],
			 mod ? x86_signed(at + 1, mod == 1 ? 1 : 4) : 0);
}

struct term x86_operand(struct x86_machine *machine, struct x86_instruction in)
{
	return is_in_register(in) ? machine->registers[base_of(in, in.opcode[1])] :
				    x86_load(machine, address_of(machine, in));
}

static void set_operand(struct x86_machine *machine, struct x86_instruction in, struct term value)
{
	if (is_in_register(in))
		set(machine, base_of(in, in.opcode[1]), value);
	else
		store(machine, address_of(machine, in), value, value.symbol < X86_REGISTERS);
}

static struct term constant(int64_t value)
{
	return (struct term){ .symbol = SYMBOL_ZERO, .offset = (int32_t)value };
}

/* Half of a value is lost, unless that is a small number. */
static struct term sized(const struct x86_machine *machine, struct x86_instruction in,
			 struct term value)
{
	bool is_whole = machine->word == 4 || (in.rex & REX_WIDE);

	return is_whole || (value.symbol == SYMBOL_ZERO && value.offset > 0) ? value : unknown;
}

/* The operation is in the same three bits of an opcode, or of the byte after one. */
static struct term calculate(struct term left, uint8_t operation, struct term right)
{
	switch (operation >> 3 & 7) {
	case 0:
		return right.symbol == SYMBOL_ZERO ? term_plus(left, right.offset) : unknown;
	case 5:
		return right.symbol == SYMBOL_ZERO ? term_plus(left, -(int64_t)right.offset) :
						     unknown;
	default:
		return unknown;
	}
}

/* i386 finds its pc by calling a pop, or a thunk to whose result it adds the way to the GOT. */
bool x86_is_call(struct x86_instruction in, unsigned word)
{
	const uint8_t *code = in.opcode, *next = in.start + in.length;

	if (code[0] != 0xe8)
		return code[0] == 0xff && (code[1] & 0x38) == 0x10;
	if (!x86_signed(code + 1, 4) && (*next & 0xf8) == 0x58)
		return false;
	return word == 8 ||
	       !(*next == 0x05 || (*next == 0x81 && (next[1] & 0xf8) == 0xc0 && next[1] != 0xc4));
}

static void overwrite(struct x86_machine *machine, struct x86_instruction in)
{
	char what = in.opcode[0] == 0x0f ? two_byte[*++in.opcode] : one_byte[in.opcode[0]];

	if (in.opcode[0] == 0xf7 && (in.opcode[1] & 0x30) != 0x10) /* neither not nor neg */
		return;
	if (what == 'r' || what == 'x')
		set(machine, reg_of(in), unknown);
	if (what == 'm' || what == 'x')
		set_operand(machine, in, unknown);
	if (what == 'a')
		set(machine, X86_AX, unknown);
}

/* The rare instructions that use the stack. False for any other. */
static bool execute_rare(struct x86_machine *machine, struct x86_instruction in)
{
	const uint8_t *code = in.opcode;
	struct term *registers = machine->registers, sp = registers[X86_SP];

	if (code[0] == 0xc8) { /* enter */
		x86_push(machine, registers[X86_BP]);
		registers[X86_BP] = registers[X86_SP];
		set(machine, X86_SP,
		    code[3] ? unknown : term_plus(registers[X86_SP], -(code[1] | code[2] << 8)));
	} else if (code[0] == 0x87 && is_in_register(in)) { /* xchg */
		struct term value = sized(machine, in, x86_operand(machine, in));

		set_operand(machine, in, sized(machine, in, registers[reg_of(in)]));
		set(machine, reg_of(in), value);
	} else if (code[0] == 0x60) { /* pusha */
		for (unsigned number = X86_AX; number <= X86_DI; number++)
			x86_push(machine, number == X86_SP ? sp : registers[number]);
	} else if (code[0] == 0x61) { /* popa */
		for (unsigned number = X86_DI + 1; number--;) {
			struct term value = pop(machine);

			if (number != X86_SP)
				registers[number] = value;
		}
	} else if (code[0] == 0x0f ? (code[1] & 0xf6) == 0xa0 : (code[0] & 0xe6) == 6) {
		/* A segment register is pushed or popped. */
		if (code[code[0] == 0x0f] & 1)
			pop(machine);
		else
			x86_push(machine, unknown);
	} else {
		return false;
	}
	return true;
}

void x86_execute(struct x86_machine *machine, struct x86_instruction in)
{
	const uint8_t *code = in.opcode, *end = in.start + in.length;
	struct term *registers = machine->registers, value;
	unsigned operation = code[1] >> 3 & 7, size = code[0] == 0x83 ? 1 : 4;

	switch (code[0]) {
	case 0x50 ... 0x57:
		return x86_push(machine, registers[base_of(in, code[0])]);
	case 0x68:
	case 0x6a:
	case 0x9c:
		return x86_push(machine, unknown);
	case 0x58 ... 0x5f:
		return set(machine, base_of(in, code[0]), pop(machine));
	case 0x8f:
		return operation ? (void)0 : set_operand(machine, in, pop(machine));
	case 0x9d:
		return (void)pop(machine);
	case 0xc9: /* leave */
		set(machine, X86_SP, registers[X86_BP]);
		return set(machine, X86_BP, pop(machine));
	case 0x89:
		return set_operand(machine, in, sized(machine, in, registers[reg_of(in)]));
	case 0x8b:
		value = machine->word == 4 || in.rex & REX_WIDE || is_in_register(in) ?
				x86_operand(machine, in) :
				unknown;
		return set(machine, reg_of(in), sized(machine, in, value));
	case 0x8d: /* lea */
		value = address_of(machine, in);
		return set(machine, reg_of(in),
			   value.symbol == SYMBOL_ZERO ? unknown : sized(machine, in, value));
	case 0xb0: /* as musl sets the number of a system call */
		return set(machine, X86_AX, in.rex ? registers[X86_AX] : constant(code[1]));
	case 0xb8 ... 0xbf:
		return set(machine, base_of(in, code[0]),
			   end == code + 5 ? constant(x86_signed(code + 1, 4)) :
			   end == code + 9 ? new_symbol(machine, unknown, x86_signed(code + 1, 8)) :
					     unknown);
	case 0xc7:
		return operation ? (void)0 :
				   set_operand(machine, in, constant(x86_signed(end - 4, 4)));
	case 0x01:
	case 0x29:
	case 0x81:
	case 0x83:
		if (code[0] > 0x80 && operation == 7) /* cmp */
			return;
		if (!is_in_register(in))
			return set_operand(machine, in, unknown);
		value = code[0] > 0x80 ?
				calculate(x86_operand(machine, in), code[1],
					  constant(x86_signed(end - size, size))) :
				calculate(x86_operand(machine, in), code[0], registers[reg_of(in)]);
		return set_operand(machine, in, sized(machine, in, value));
	case 0xe8:
		if (x86_is_call(in, machine->word))
			return set(machine, X86_AX, unknown);
		if ((*end & 0xf8) == 0x58)
			return x86_push(machine, unknown);
		return set(machine, *end == 0x05 ? X86_AX : end[1] & 7, unknown);
	case 0xff:
		if (operation == 6)
			return x86_push(machine, x86_operand(machine, in));
		if (operation == 2)
			return set(machine, X86_AX, unknown);
		return operation < 2 ? set_operand(machine, in, unknown) : (void)0;
	default:
		return execute_rare(machine, in) ? (void)0 : overwrite(machine, in);
	}
}
