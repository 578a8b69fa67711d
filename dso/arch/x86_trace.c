/*
 * Works a frame out from its function's instructions, by running them on symbols along every
 * branch: from an address on to a return, or from the function's entry to that address. Ways that
 * assume less come first, since what follows a call that never returns may be another function.
 */
#include "dso/arch/x86_machine.h"

#define MOST_INSTRUCTIONS 32768
#define MOST_WAYS 96
#define MOST_BLOCKS 2048
/* A guess at a case of a switch counts as this many calls. */
#define SWITCH_ASSUMPTIONS 64

#define SYS_EXIT_64 60
#define SYS_EXIT_32 1

struct way {
	struct x86_machine machine;
	uint64_t at;
	unsigned assumptions;	  /* calls that return, and jumps that are switches */
	struct term highest_call; /* the stack pointer at it */
	bool is_in_switch, is_in_retpoline;
	bool has_released; /* it has raised the stack pointer since its last branch */
};

struct way_search {
	const struct code_reader *reader;
	uint64_t goal; /* 0 for the way out */
	bool exact;    /* else the site is to be reached by returning from the call before it */
	struct frame_layout *layout;
	enum trace_result result;
	bool is_partial; /* some way was not followed */
	size_t budget, way_count, block_count;
	/* Optional. It takes all ways through the function, which must agree on the stack pointer.
	 */
	uint32_t *depth;
	bool sp_varies;
	uint32_t seen[2 * MOST_BLOCKS];
	struct way ways[MOST_WAYS];
	int32_t sp_when_seen[2 * MOST_BLOCKS];
	struct x86_symbols symbols;
};

static unsigned dwarf_number(const struct x86_machine *machine, unsigned number)
{
	static const uint8_t numbers[] = { 0, 2, 1, 3, 7, 6, 4, 5 };

	return machine->word == 8 && number < ARRAY_SIZE(numbers) ? numbers[number] : number;
}

static bool is_callee_saved(const struct x86_machine *machine, unsigned number)
{
	const struct arch *arch = machine->word == 8 ? &arch_x86_64 : &arch_i386;

	return arch->callee_saved >> dwarf_number(machine, number) & 1;
}

static bool holds_its_own(const struct x86_machine *machine, unsigned number)
{
	return term_equals(machine->registers[number], (struct term){ .symbol = number });
}

/*
 * A callee-saved register may be `at` an address that is counted like the frame's `end`, or like
 * what `base` holds in the layout: `base_value`.
 */
static void note_register(const struct x86_machine *machine, unsigned number, struct term at,
			  struct term end, unsigned base, struct term base_value,
			  struct frame_layout *layout)
{
	unsigned dwarf = dwarf_number(machine, number);
	struct term from = at.symbol == end.symbol ? end : base_value;

	if (at.symbol == from.symbol) {
		layout->saved |= UINT64_C(1) << dwarf;
		layout->saved_at[dwarf] = term_plus(at, -(int64_t)from.offset).offset;
		if (at.symbol != end.symbol)
			layout->saved_from[dwarf] = dwarf_number(machine, base) + 1;
	} else if (!holds_its_own(machine, number)) {
		layout->lost |= UINT64_C(1) << dwarf;
	}
}

/* What is pushed may be loaded again by the frame pointer, and so seem to be something else. */
static struct term unalias(const struct x86_machine *machine, struct term term)
{
	for (unsigned i = 0; i < machine->store_count; i++) {
		struct term value = machine->stores[i].value;

		if (term.symbol >= FIRST_NEW_SYMBOL && value.symbol < X86_REGISTERS &&
		    value.symbol != X86_SP && machine->stores[i].address.symbol == X86_SP &&
		    machine->registers[value.symbol].symbol == term.symbol)
			return term_plus(value, term.offset);
	}
	return term;
}

/* For a function that takes its return address off the stack, to put something beneath it. */
static bool layout_from_odd_exit(const struct x86_machine *machine, struct term address,
				 struct frame_layout *layout)
{
	struct term fp = machine->registers[X86_BP];

	*layout = (struct frame_layout){ .base = dwarf_number(machine, X86_SP),
					 .builds_callers_frame = fp.symbol == X86_SP };
	if (layout->builds_callers_frame)
		layout->size = term_plus(fp, machine->word).offset;
	else if (!holds_its_own(machine, X86_BP))
		return false;
	if (address.symbol < X86_REGISTERS && !address.offset)
		layout->return_in = dwarf_number(machine, address.symbol) + 1;
	return layout->return_in || address.symbol >= X86_REGISTERS;
}

/* The frame at the start of a way that is about to return. */
static bool layout_from_exit(struct way *way, struct frame_layout *layout)
{
	struct x86_machine *machine = &way->machine;
	struct term address = x86_load(machine, machine->registers[X86_SP]);
	struct term slot = x86_origin(machine, address);
	struct term record = x86_origin(machine, machine->registers[X86_BP]), end, base;

	if (!way->assumptions && machine->registers[X86_SP].symbol == X86_SP &&
	    (address.symbol < X86_REGISTERS || term_equals(slot, machine->registers[X86_BP])))
		return layout_from_odd_exit(machine, address, layout);
	/* A frame record is right even past callees that pop their arguments, as V8's do. */
	if (slot.symbol == X86_SP && term_equals(record, (struct term){ .symbol = X86_BP }))
		slot = term_plus(record, machine->word);
	base = slot = unalias(machine, slot);
	end = term_plus(slot, machine->word);
	/* A call with an empty frame did not return: this is the way out of the next function. */
	if (slot.symbol == way->highest_call.symbol && slot.offset <= way->highest_call.offset)
		return false;
	if (slot.symbol >= X86_REGISTERS)
		base = machine->symbols->loaded_from[slot.symbol];
	if (base.symbol >= X86_REGISTERS || (base.symbol == X86_SP && base.offset < 0))
		return false;
	/* A stack pointer that is kept outside the frame is that of another fiber. */
	if (slot.symbol >= X86_REGISTERS && base.symbol != X86_SP && base.symbol != X86_BP)
		return false;
	*layout = (struct frame_layout){ .base = dwarf_number(machine, base.symbol),
					 .size = end.offset,
					 .is_indirect = slot.symbol >= X86_REGISTERS,
					 .slot = base.offset };
	for (unsigned number = 0; number < X86_REGISTERS; number++) {
		struct term at = x86_origin(machine, machine->registers[number]);
		struct term from = { .symbol = at.symbol == X86_BP ? X86_BP : X86_SP };

		if (is_callee_saved(machine, number))
			note_register(machine, number, at, end, from.symbol, from, layout);
	}
	return true;
}

static struct term where_stored(const struct x86_machine *machine, unsigned number)
{
	for (unsigned i = 0; i < machine->store_count; i++)
		if (term_equals(machine->stores[i].value, (struct term){ .symbol = number }))
			return machine->stores[i].address;
	return (struct term){ .symbol = SYMBOL_UNKNOWN };
}

/* A function that realigns its stack keeps where its frame ends, on it or in a register. */
static bool find_kept_end(const struct x86_machine *machine, struct term base,
			  struct frame_layout *layout)
{
	for (unsigned i = 0; i < machine->store_count; i++) {
		const struct x86_store *store = &machine->stores[i];

		if (store->value.symbol != X86_SP || store->address.symbol != base.symbol)
			continue;
		layout->is_indirect = true;
		layout->slot = term_plus(store->address, -(int64_t)base.offset).offset;
		layout->size = (int32_t)(machine->word - store->value.offset);
		return true;
	}
	for (unsigned number = 0; number < X86_REGISTERS; number++) {
		if (machine->registers[number].symbol != X86_SP)
			continue;
		layout->base = dwarf_number(machine, number);
		layout->size = (int32_t)(machine->word - machine->registers[number].offset);
		return true;
	}
	return false;
}

/* The frame at the end of a way from the entry. A frame pointer is proof against alloca. */
static bool layout_from_entry(const struct x86_machine *machine, struct frame_layout *layout)
{
	struct term end = { .symbol = X86_SP, .offset = (int32_t)machine->word };
	bool has_record = term_equals(machine->registers[X86_BP], where_stored(machine, X86_BP));
	unsigned from = has_record ? X86_BP : X86_SP;
	struct term base = machine->registers[from];

	*layout = (struct frame_layout){ .base = dwarf_number(machine, from),
					 .size = term_plus(end, -(int64_t)base.offset).offset };
	if (base.symbol != X86_SP && !find_kept_end(machine, base, layout))
		return false;
	for (unsigned number = 0; number < X86_REGISTERS; number++)
		if (is_callee_saved(machine, number))
			note_register(machine, number, where_stored(machine, number), end, from,
				      base, layout);
	return true;
}

/* False if the block has been entered before, or there are too many. */
static bool enter_block(struct way_search *search, const struct way *way)
{
	uint32_t key = (uint32_t)way->at | 1U << 31;
	int32_t sp = way->machine.registers[X86_SP].offset;
	size_t at = key * 0x9e3779b1U >> 16;

	for (; search->seen[at %= ARRAY_SIZE(search->seen)]; at++) {
		if (search->seen[at] == key) {
			search->sp_varies |= search->sp_when_seen[at] != sp;
			return false;
		}
	}
	if (search->block_count == MOST_BLOCKS) {
		search->is_partial = true;
		return false;
	}
	search->seen[at] = key;
	search->sp_when_seen[at] = sp;
	search->block_count++;
	return true;
}

/* With no room left, the way that assumes most is given up. */
static void put_off(struct way_search *search, const struct way *way, uint64_t at)
{
	struct way *place = &search->ways[search->way_count];

	if (search->way_count < MOST_WAYS) {
		search->way_count++;
	} else {
		search->is_partial = true;
		place = search->ways;
		for (size_t i = 1; i < MOST_WAYS; i++)
			if (search->ways[i].assumptions > place->assumptions)
				place = &search->ways[i];
	}
	*place = *way;
	place->has_released = false;
	place->at = at;
}

/* The latest of those that assume least. */
static struct way take_way(struct way_search *search)
{
	struct way *best = search->ways, taken;

	for (size_t i = 1; i < search->way_count; i++)
		if (search->ways[i].assumptions <= best->assumptions)
			best = &search->ways[i];
	taken = *best;
	*best = search->ways[--search->way_count];
	return taken;
}

static void leave(struct way_search *search, struct way *way, enum trace_result result)
{
	struct frame_layout layout;

	if (search->goal || result <= search->result)
		return;
	if (!layout_from_exit(way, &layout)) {
		search->is_partial |= !way->assumptions;
		return;
	}
	*search->layout = layout;
	search->result = way->assumptions ? MIN(result, TRACE_LIKELY) : result;
}

static void try_next_case(struct way_search *search, const struct way *way)
{
	struct way next = *way;

	next.assumptions += SWITCH_ASSUMPTIONS;
	put_off(search, &next, way->at);
}

/* To another function, or to a place in this one that cannot be told. */
static void jump_away(struct way_search *search, struct way *way, enum trace_result result)
{
	search->is_partial = true;
	leave(search, way, way->has_released ? MAX(result, TRACE_LIKELY) : result);
}

/*
 * One to an address that was not simply loaded may be a switch. Its cases are apt to come next,
 * each after the jump that ends the one before.
 */
static void jump_indirectly(struct way_search *search, struct way *way, struct x86_instruction in)
{
	struct term origin = x86_origin(&way->machine, x86_operand(&way->machine, in));
	struct term sp = way->machine.registers[X86_SP];

	if (search->goal && search->layout && !search->result && sp.offset < 0 &&
	    layout_from_entry(&way->machine, search->layout))
		search->result = TRACE_JUMPS;
	jump_away(search, way, TRACE_JUMPS);
	way->is_in_switch |= origin.symbol == SYMBOL_UNKNOWN;
	if (way->is_in_switch && !way->has_released)
		try_next_case(search, way);
}

/* A retpoline jumps by returning to an address that it has stored. */
static void on_return(struct way_search *search, struct way *way)
{
	struct x86_machine *machine = &way->machine;
	struct term *sp = &machine->registers[X86_SP];

	if (!way->is_in_retpoline || !x86_has_stored(machine, *sp)) {
		search->is_partial |= x86_has_stored(machine, *sp);
		leave(search, way, TRACE_PROVEN);
		return;
	}
	*sp = term_plus(*sp, machine->word);
	jump_away(search, way, TRACE_JUMPS);
}

static bool ends_thread(const struct x86_machine *machine, const uint8_t *code)
{
	struct term number = { .symbol = SYMBOL_ZERO,
			       .offset = machine->word == 8 ? SYS_EXIT_64 : SYS_EXIT_32 };

	/* syscall; int $0x80; i386's call through %gs */
	return term_equals(machine->registers[X86_AX], number) &&
	       (!memcmp(code, "\x0f\x05", 2) || !memcmp(code, "\xcd\x80", 2) ||
		!memcmp(code, "\x65\xff\x15", 3));
}

static void reach_goal(struct way_search *search, const struct way *way)
{
	const struct term *registers = way->machine.registers;

	search->is_partial = true;
	if (search->depth) {
		*search->depth = (uint32_t)registers[X86_BP].offset - registers[X86_SP].offset;
		search->result = registers[X86_BP].symbol == X86_SP ? TRACE_JUMPS : TRACE_UNKNOWN;
	} else if (layout_from_entry(&way->machine, search->layout)) {
		search->result = way->assumptions >= SWITCH_ASSUMPTIONS ? TRACE_JUMPS :
				 way->assumptions			? TRACE_LIKELY :
									  TRACE_PROVEN;
	} else {
		search->result = TRACE_UNKNOWN;
	}
}

static void pass_call(struct way_search *search, struct way *way)
{
	struct term sp = way->machine.registers[X86_SP];

	if (sp.symbol != way->highest_call.symbol || sp.offset > way->highest_call.offset)
		way->highest_call = sp;
	if (way->at == search->goal && !search->exact)
		reach_goal(search, way);
	way->assumptions++;
	put_off(search, way, way->at);
}

/* Runs one instruction. False if the way ends, or has been put off. */
static bool advance(struct way_search *search, struct way *way, const uint8_t *code)
{
	struct x86_instruction in = x86_split(code, way->machine.word);
	struct flow flow = x86_flow(in);
	struct term before = way->machine.registers[X86_SP], after;
	unsigned operation = in.opcode[0] == 0xff ? in.opcode[1] >> 3 & 7 : 0;
	uint64_t target = way->at + flow.target;

	if (!search->goal && ends_thread(&way->machine, code)) {
		search->result = MAX(search->result, TRACE_ENDS_THREAD);
		return false;
	}
	/* A retpoline calls ahead, over a pause that never runs. */
	if (flow.kind == FLOW_CALL && memcmp(code + in.length, "\xf3\x90", 2) == 0) {
		x86_push(&way->machine, (struct term){ .symbol = SYMBOL_UNKNOWN });
		way->is_in_retpoline = true;
		way->at = target;
		return enter_block(search, way);
	}
	x86_execute(&way->machine, in);
	after = way->machine.registers[X86_SP];
	way->has_released |= after.symbol == before.symbol && after.offset > before.offset;
	search->sp_varies |= after.symbol != X86_SP;
	way->at += in.length;
	if (x86_is_call(in, way->machine.word)) {
		pass_call(search, way);
		return false;
	}
	if (operation == 4 &&
	    x86_is_address(&way->machine, x86_operand(&way->machine, in), &target))
		flow.kind = FLOW_JUMP;
	if (flow.kind == FLOW_JUMP) {
		/* Ahead lies the way out. */
		if (flow.goes_on)
			put_off(search, way, MIN(way->at, target));
		else if (way->is_in_switch && !way->has_released)
			try_next_case(search, way);
		way->at = flow.goes_on ? MAX(way->at, target) : target;
		way->has_released &= !flow.goes_on;
		return enter_block(search, way);
	}
	if ((in.opcode[0] & 0xfe) == 0xc2)
		on_return(search, way);
	else if (operation == 4 && in.opcode[1] == 0x25) /* through the GOT */
		jump_away(search, way, TRACE_PROVEN);
	else if (operation == 4)
		jump_indirectly(search, way, in);
	else if (way->is_in_switch && memcmp(code, "\x0f\x0b", 2) == 0) /* ud2 */
		try_next_case(search, way);
	return flow.goes_on || memcmp(code, "\xcc\x90", 2) == 0; /* a breakpoint, not padding */
}

static void follow(struct way_search *search, struct way *way)
{
	const struct code_reader *reader = search->reader;
	const uint8_t *code;

	for (; search->budget && search->result <= TRACE_JUMPS; search->budget--) {
		if (way->at == search->goal && search->exact)
			reach_goal(search, way);
		code = reader->read(reader->context, way->at);
		if (!code || !advance(search, way, code))
			return;
	}
	search->is_partial = true;
}

/* Where i386 has only found its pc, all is as if nothing had been called. */
static bool is_as_exact(const struct code_reader *reader, uint64_t site)
{
	const uint8_t *code = reader->word == 4 ? reader->read(reader->context, site - 5) : NULL;

	return code && *code == 0xe8 && !x86_is_call(x86_split(code, 4), 4);
}

static enum trace_result trace(const struct code_reader *reader, uint64_t entry, uint64_t site,
			       bool exact, struct frame_layout *layout, uint32_t *depth)
{
	AUTO_FREE struct way_search *search = malloc(sizeof(*search));
	struct way way = { .at = entry ?: site, .highest_call.symbol = SYMBOL_UNKNOWN };

	if (!search)
		return TRACE_UNKNOWN;
	memset(search, 0, offsetof(struct way_search, ways));
	search->reader = reader;
	search->goal = entry ? site : 0;
	search->exact = exact || is_as_exact(reader, site);
	search->layout = layout;
	search->depth = depth;
	search->budget = MOST_INSTRUCTIONS;
	x86_machine_start(&way.machine, &search->symbols, reader->word);
	if (entry || search->exact)
		put_off(search, &way, way.at);
	else
		pass_call(search, &way);
	while (search->way_count && search->result <= TRACE_JUMPS) {
		way = take_way(search);
		if (enter_block(search, &way))
			follow(search, &way);
	}
	if (depth && search->sp_varies)
		return TRACE_UNKNOWN;
	return search->result || search->is_partial ? search->result : TRACE_NO_WAY;
}

enum trace_result x86_trace(const struct code_reader *reader, uint64_t entry, uint64_t site,
			    bool exact, struct frame_layout *layout)
{
	return trace(reader, entry, site, exact, layout, NULL);
}

bool x86_frame_depth(const struct code_reader *reader, uint64_t entry, uint64_t site, bool exact,
		     uint32_t *depth)
{
	return trace(reader, entry, site, exact, NULL, depth) == TRACE_JUMPS;
}

static bool sets_sp(struct x86_instruction in)
{
	const uint8_t *code = in.opcode;

	if (code[0] == 0x81 || code[0] == 0x83 || code[0] == 0x89)
		return (code[1] & 0xc7) == 0xc4 && !(in.rex & 1);
	if (code[0] == 0x8b || code[0] == 0x8d)
		return (code[1] & 0x38) == 0x20 && !(in.rex & 4);
	return (code[0] & 0xf0) == 0x50 || code[0] == 0xc9; /* push, pop, leave */
}

bool x86_moves_sp(const struct code_window *window, unsigned word)
{
	for (size_t at = window->site; at < window->size;) {
		struct x86_instruction in = x86_split(window->code + at, word);

		at += in.length;
		if (at < window->size && sets_sp(in))
			return true;
	}
	return false;
}
