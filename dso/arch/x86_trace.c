/*
 * Works a frame out from its function's instructions, by running them on symbols along every
 * branch: from an address on to a return, or from the function's entry to that address. Ways that
 * assume less come first, since what follows a call that never returns may be another function.
 */
#include "dso/arch/x86_layout.h"

#define MOST_INSTRUCTIONS 32768
#define MOST_WAYS 96
#define MOST_BLOCKS 2048
/* A guess at a case of a switch counts as this many calls. */
#define SWITCH_ASSUMPTIONS 64
/* In bytes. A loop that pushes or probes the stack does little else. */
#define LONGEST_PUSH_LOOP 48

#define SYS_EXIT_64 60
#define SYS_EXIT_32 1

struct way {
	struct x86_machine machine;
	uint64_t at;
	unsigned assumptions;  /* calls that return, and jumps that are switches */
	struct term switch_sp; /* the stack pointer at the last switch; unknown if there was none */
	struct term target;    /* of the jump through a pointer that ends it, if one does */
	bool is_in_retpoline;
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
	/* Optional. For it all ways are taken, and they must agree on the stack pointer. */
	uint32_t *depth;
	bool sp_varies;
	uint32_t seen[2 * MOST_BLOCKS];
	struct way ways[MOST_WAYS];
	int32_t sp_when_seen[2 * MOST_BLOCKS];
	struct x86_symbols symbols;
};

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

/* False unless the way is the best so far. */
static bool leave(struct way_search *search, struct way *way, enum trace_result result)
{
	struct frame_layout layout;
	enum x86_exit exit;

	if (search->goal || result <= search->result)
		return false;
	exit = x86_layout_from_exit(&way->machine, way->target, &layout);
	search->is_partial |= exit == EXIT_UNKNOWN;
	if (exit != EXIT_KNOWN)
		return false;
	*search->layout = layout;
	search->result = way->assumptions ? MIN(result, TRACE_LIKELY) : result;
	return true;
}

/* After a jump or a trap, if the frame is as it was at a switch. */
static void try_next_case(struct way_search *search, const struct way *way)
{
	struct way next;

	if (!term_equals(way->switch_sp, way->machine.registers[X86_SP]))
		return;
	next = *way;
	next.assumptions += SWITCH_ASSUMPTIONS;
	put_off(search, &next, way->at);
}

/* To another function, or to a place in this one that cannot be told. */
static void jump_away(struct way_search *search, struct way *way, enum trace_result result)
{
	search->is_partial = true;
	if (leave(search, way, way->has_released ? MAX(result, TRACE_LIKELY) : result))
		search->layout->ends_in_jump = true;
}

/*
 * One to an address that was not simply loaded may be a switch. Its cases are apt to come next,
 * each after the jump that ends the one before.
 */
static void jump_indirectly(struct way_search *search, struct way *way, struct x86_instruction in)
{
	struct term target = x86_operand(&way->machine, in);
	struct term sp = way->machine.registers[X86_SP];

	if (search->goal && search->layout && !search->result && sp.offset < 0 &&
	    x86_layout_from_entry(&way->machine, search->layout))
		search->result = TRACE_JUMPS;
	way->target = target;
	jump_away(search, way, TRACE_JUMPS);
	way->target.symbol = SYMBOL_UNKNOWN;
	if (x86_origin(&way->machine, target).symbol == SYMBOL_UNKNOWN && !way->has_released)
		way->switch_sp = sp;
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
	} else if (x86_layout_from_entry(&way->machine, search->layout)) {
		search->result = way->assumptions >= SWITCH_ASSUMPTIONS ? TRACE_JUMPS :
				 way->assumptions			? TRACE_LIKELY :
									  TRACE_PROVEN;
	} else {
		search->result = TRACE_UNKNOWN;
	}
}

static void pass_call(struct way_search *search, struct way *way)
{
	struct term sp = way->machine.registers[X86_SP], *highest = &way->machine.highest_call;

	if (sp.symbol != highest->symbol || sp.offset > highest->offset)
		*highest = sp;
	if (way->at == search->goal && !search->exact)
		reach_goal(search, way);
	/* All ways must agree on a depth, so none may run on into the next function. */
	if (search->depth && search->reader->is_end(search->reader->context, way->at))
		return;
	way->assumptions++;
	put_off(search, way, way->at);
}

/* Whether the stack pointer is not the same after a round of a loop that has no other jump. */
static bool loop_moves_sp(const struct code_reader *reader, struct x86_machine machine, uint64_t at,
			  uint64_t end)
{
	struct term before = machine.registers[X86_SP];
	size_t symbols = machine.symbols->count;
	const uint8_t *code;

	while (at < end && (code = reader->read(reader->context, at))) {
		struct x86_instruction in = x86_split(code, machine.word);

		if (!x86_flow(in).goes_on || x86_is_call(in, machine.word))
			break;
		x86_execute(&machine, in);
		at += in.length;
	}
	machine.symbols->count = symbols;
	return at == end && machine.registers[X86_SP].symbol == before.symbol &&
	       machine.registers[X86_SP].offset != before.offset;
}

/* A way takes each block once, so it cannot count the rounds of a loop. */
static bool branch(struct way_search *search, struct way *way, struct flow flow, uint64_t target)
{
	if (!flow.goes_on) {
		try_next_case(search, way);
		way->at = target;
		return enter_block(search, way);
	}
	if (way->at - target <= LONGEST_PUSH_LOOP &&
	    loop_moves_sp(search->reader, way->machine, target, way->at)) {
		x86_forget_sp(&way->machine);
		way->machine.has_grown_in_loop = true;
	}
	/* Ahead lies the way out. */
	put_off(search, way, MIN(way->at, target));
	way->at = MAX(way->at, target);
	way->has_released = false;
	return enter_block(search, way);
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
	if (flow.kind == FLOW_JUMP)
		return branch(search, way, flow, target);
	if ((in.opcode[0] & 0xfe) == 0xc2)
		on_return(search, way);
	else if (operation == 4 && in.opcode[1] == 0x25) /* through the GOT */
		jump_away(search, way, TRACE_PROVEN);
	else if (operation == 4)
		jump_indirectly(search, way, in);
	else if (memcmp(code, "\x0f\x0b", 2) == 0) /* ud2 */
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
	struct way way = { .at = entry ?: site,
			   .switch_sp.symbol = SYMBOL_UNKNOWN,
			   .target.symbol = SYMBOL_UNKNOWN };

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

bool x86_moves_sp(const struct code_reader *reader, uint64_t at, uint64_t end)
{
	AUTO_FREE struct x86_symbols *symbols = malloc(sizeof(*symbols));
	struct x86_machine machine;

	if (!symbols)
		return true;
	x86_machine_start(&machine, symbols, reader->word);
	for (size_t budget = MOST_INSTRUCTIONS; budget; budget--) {
		const uint8_t *code = reader->read(reader->context, at);
		struct x86_instruction in;

		if (!code)
			break;
		in = x86_split(code, reader->word);
		if (in.length >= end - at)
			return false;
		x86_execute(&machine, in);
		if (!term_equals(machine.registers[X86_SP], (struct term){ .symbol = X86_SP }))
			break;
		at += in.length;
	}
	return true;
}
