#include "recorder/runtimes/jvm/exits.h"

#include "dso/arch/x86.h"

#define WORD 8
/* and $-16, %rsp, which changes nothing where an exception is passed on */
#define ALIGN_STACK "\x48\x83\xe4\xf0"
#define MOST_STEPS 4096
#define MOST_BRANCHES 24
#define MOST_STORES 24
#define MOST_TARGETS 256

/* As instructions number them. */
enum {
	RAX,
	RCX,
	RDX,
	RBX,
	RSP,
	RBP,
	R13 = 13,
	REGISTERS = 16
};

/* What is known on one path through the code, in terms of the registers at its start. */
struct code_path {
	size_t offset;
	struct term registers[REGISTERS];
	struct term popped_rdx; /* a handler of exceptions takes the return address there */
	uint16_t unknowns, evictions;
	size_t store_count;
	struct {
		struct term address, value;
	} stores[MOST_STORES];
};

/* An instruction's two operands. */
struct operands {
	unsigned reg;
	unsigned rm; /* a register, or the base of an address */
	bool is_memory, is_indexed;
	int32_t displacement;
};

struct explorer {
	const struct exit_search *search;
	struct code_path path, waiting[MOST_BRANCHES];
	size_t waiting_count;
	size_t targets[MOST_TARGETS], target_count;
	enum exit_kind found;
	struct exit_rule *rule;
};

/* Each is unlike all others, so what is pushed on a realigned stack is found again. */
static struct term unknown(struct code_path *path)
{
	return (struct term){ .base = MAX_REGISTERS + path->unknowns++ };
}

static bool is_known(struct term term)
{
	return term.base < MAX_REGISTERS;
}

static struct term plus(struct term term, int64_t addend)
{
	term.offsets[term.loads] = (int32_t)(term.offsets[term.loads] + addend);
	return term;
}

static size_t find_store(const struct code_path *path, struct term address)
{
	size_t i = 0;

	while (i < path->store_count && memcmp(&path->stores[i], &address, sizeof(address)) != 0)
		i++;
	return i;
}

static struct term load(struct code_path *path, struct term address)
{
	size_t i = find_store(path, address);

	if (i < path->store_count)
		return path->stores[i].value;
	return address.loads++ < TERM_LOADS ? address : unknown(path);
}

/* What leads to the caller is saved first or last, so it is the stores between that give way. */
static void store(struct code_path *path, struct term address, struct term value)
{
	size_t i = find_store(path, address);

	if (i == MOST_STORES)
		i -= 1 + path->evictions++ % (MOST_STORES / 2);
	path->stores[i].address = address;
	path->stores[i].value = value;
	path->store_count = MAX(path->store_count, i + 1);
}

static void push(struct code_path *path, struct term value)
{
	path->registers[RSP] = plus(path->registers[RSP], -WORD);
	store(path, path->registers[RSP], value);
}

static struct term pop(struct code_path *path)
{
	struct term top = load(path, path->registers[RSP]);

	path->registers[RSP] = plus(path->registers[RSP], WORD);
	return top;
}

static struct operands operands_of(struct x86_instruction in)
{
	const uint8_t *at = in.opcode + 2;
	unsigned mod = in.opcode[1] >> 6, rm = in.opcode[1] & 7;
	struct operands out = { .reg = (in.opcode[1] >> 3 & 7) | (in.rex & 4) << 1,
				.is_memory = mod != 3 };

	if (out.is_memory && rm == RSP) {
		out.is_indexed = (*at >> 3 & 7) != RSP || in.rex & 2;
		rm = *at++ & 7;
	}
	out.is_indexed |= !mod && rm == RBP;
	out.rm = rm | (in.rex & 1) << 3;
	if (mod == 1 || mod == 2)
		out.displacement = (int32_t)x86_signed(at, mod == 1 ? 1 : 4);
	return out;
}

static struct term address_of(struct code_path *path, struct operands operands)
{
	return operands.is_indexed ? unknown(path) :
				     plus(path->registers[operands.rm], operands.displacement);
}

static void run_move(struct code_path *path, struct x86_instruction in)
{
	struct operands operands = operands_of(in);
	bool is_wide = in.rex & REX_WIDE;

	if (*in.opcode == 0x89) {
		struct term value = is_wide ? path->registers[operands.reg] : unknown(path);

		if (!operands.is_memory)
			path->registers[operands.rm] = value;
		else if (is_wide && operands.rm == RSP)
			store(path, address_of(path, operands), value);
	} else if (!is_wide) {
		path->registers[operands.reg] = unknown(path);
	} else if (*in.opcode == 0x8b && operands.is_memory) {
		path->registers[operands.reg] = load(path, address_of(path, operands));
	} else {
		path->registers[operands.reg] = address_of(path, operands);
	}
}

static void run_arithmetic(struct code_path *path, struct x86_instruction in)
{
	enum {
		ADD = 0,
		SUB = 5,
		CMP = 7
	};
	struct operands operands = operands_of(in);
	bool has_immediate = *in.opcode >= 0x80;
	unsigned operation = has_immediate ? operands.reg & 7 : *in.opcode >> 3;
	int64_t value = x86_signed(in.opcode + 2, *in.opcode == 0x81 ? 4 : 1);

	if (operation == CMP)
		return;
	if (!has_immediate && *in.opcode & 2)
		path->registers[operands.reg] = unknown(path);
	else if (operands.is_memory)
		return;
	else if (has_immediate && in.rex & REX_WIDE && (operation == ADD || operation == SUB))
		path->registers[operands.rm] =
			plus(path->registers[operands.rm], operation == ADD ? value : -value);
	else
		path->registers[operands.rm] = unknown(path);
}

/* Only what HotSpot uses to build and take down frames is followed. */
static void run(struct code_path *path, struct x86_instruction in)
{
	uint8_t opcode = *in.opcode;
	unsigned reg = (opcode & 7) | (in.rex & 1) << 3, operation = in.opcode[1] >> 3 & 7;

	if ((opcode & 0xf8) == 0x50) {
		push(path, path->registers[reg]);
	} else if ((opcode & 0xf8) == 0x58) {
		path->registers[reg] = pop(path);
		if (reg == RDX)
			path->popped_rdx = path->registers[RDX];
	} else if (opcode == 0x68 || opcode == 0x6a || opcode == 0x9c ||
		   (opcode == 0xff && operation == 6)) {
		push(path, unknown(path));
	} else if (opcode == 0x8f || opcode == 0x9d) {
		pop(path);
	} else if (opcode == 0xc9) { /* leave */
		path->registers[RSP] = path->registers[RBP];
		path->registers[RBP] = pop(path);
	} else if (opcode == 0x89 || opcode == 0x8b || opcode == 0x8d) {
		run_move(path, in);
	} else if (opcode == 0x81 || opcode == 0x83 || (opcode < 0x40 && (opcode & 5) == 1)) {
		run_arithmetic(path, in);
	} else if ((opcode & 0xf8) == 0xb8) {
		path->registers[reg] = unknown(path);
	}
}

static struct exit_rule rule_by_size(struct code_path *path, uint32_t size)
{
	struct term end = plus(path->registers[RSP], size);

	return (struct exit_rule){ .pc = load(path, plus(end, -WORD)),
				   .sp = end,
				   .r13 = path->registers[R13],
				   .fp = size > WORD ? load(path, plus(end, -2 * WORD)) :
						       path->registers[RBP] };
}

static void offer(struct explorer *explorer, enum exit_kind kind, struct exit_rule rule)
{
	if (kind <= explorer->found || !is_known(rule.pc))
		return;
	explorer->found = kind;
	*explorer->rule = rule;
}

/* The interpreter takes its caller's stack pointer in r13, as it moves the return address. */
static struct exit_rule rule_of_interpreter(struct code_path *path, uint32_t size)
{
	struct exit_rule rule = rule_by_size(path, size);

	rule.sp = path->registers[R13];
	return rule;
}

static void jump_indirectly(struct explorer *explorer, struct operands operands)
{
	struct code_path *path = &explorer->path;
	enum code_role role = explorer->search->role;
	bool returns = role == CODE_INTERPRETER || role == CODE_THROWING;
	struct exit_rule rule = rule_by_size(path, 0);

	if (role == CODE_ADAPTER && !operands.is_memory && operands.rm == RCX) {
		offer(explorer, EXIT_SURE, rule_of_interpreter(path, WORD));
	} else if (returns && is_known(path->popped_rdx)) {
		rule.pc = path->popped_rdx;
		offer(explorer, EXIT_SURE, rule);
	} else if (returns && !operands.is_memory) {
		rule.pc = path->registers[operands.rm];
		offer(explorer, EXIT_SURE, rule);
	} else {
		offer(explorer, EXIT_COMPUTED, rule_by_size(path, WORD));
	}
}

/* False if a path has been there before. */
static bool claim_target(struct explorer *explorer, size_t offset)
{
	for (size_t i = 0; i < explorer->target_count; i++)
		if (explorer->targets[i] == offset)
			return false;
	if (explorer->target_count == MOST_TARGETS)
		return false;
	explorer->targets[explorer->target_count++] = offset;
	return true;
}

/* False if the path ends here. */
static bool jump(struct explorer *explorer, size_t target, bool is_conditional)
{
	struct code_path *path = &explorer->path;

	if (target >= explorer->search->code.left) {
		offer(explorer, EXIT_JUMP, rule_by_size(path, WORD));
		return is_conditional;
	}
	if (!claim_target(explorer, target))
		return is_conditional;
	if (is_conditional) {
		/* The way out of a long loop is among the last branches. */
		explorer->waiting_count -= explorer->waiting_count == MOST_BRANCHES;
		path = &explorer->waiting[explorer->waiting_count++];
		*path = explorer->path;
	}
	path->offset = target;
	return true;
}

/* False if the path ends here. */
static bool advance(struct explorer *explorer)
{
	const struct exit_search *search = explorer->search;
	struct code_path *path = &explorer->path;
	const uint8_t *code = search->code.at + path->offset;
	struct x86_instruction in = x86_split(code, WORD);
	struct flow flow = arch_x86_64.flow(code, WORD);
	unsigned indirect = *in.opcode == 0xff ? in.opcode[1] >> 3 & 7 : 0;
	size_t start = path->offset;

	path->offset += in.length;
	if (flow.kind == FLOW_JUMP)
		return jump(explorer, start + flow.target, flow.goes_on);
	if (*in.opcode == 0xc3) {
		offer(explorer, EXIT_SURE, rule_by_size(path, WORD));
	} else if (indirect == 4) {
		jump_indirectly(explorer, operands_of(in));
	} else if (flow.kind == FLOW_CALL || indirect == 2) {
		if (search->is_sized_at && search->is_sized_at(search->context, path->offset)) {
			offer(explorer, EXIT_SURE, rule_by_size(path, search->frame_size));
			return false;
		}
		path->registers[RAX] = unknown(path);
	} else if (search->role == CODE_INTERPRETER && memcmp(code, SET_FRAME_POINTER, 3) == 0) {
		offer(explorer, EXIT_SURE, rule_of_interpreter(path, 2 * WORD));
		return false;
	} else if (search->role != CODE_THROWING || memcmp(code, ALIGN_STACK, 4) != 0) {
		run(path, in);
	}
	return flow.goes_on;
}

static void start_path(struct code_path *path, size_t offset)
{
	static const uint8_t dwarf_numbers[] = { 0, 2, 1, JVM_RBX, JVM_RSP, JVM_RBP, 4, 5 };

	*path = (struct code_path){ .offset = offset };
	path->popped_rdx = unknown(path);
	for (unsigned i = 0; i < REGISTERS; i++)
		path->registers[i].base = i < sizeof(dwarf_numbers) ? dwarf_numbers[i] : i;
}

enum exit_kind exit_find(const struct exit_search *search, size_t offset, struct exit_rule *rule)
{
	struct explorer explorer; /* most of it is never touched */

	explorer.search = search;
	explorer.rule = rule;
	explorer.found = EXIT_NONE;
	explorer.waiting_count = explorer.target_count = 0;
	start_path(&explorer.path, offset);
	for (unsigned steps = 0; steps < MOST_STEPS && explorer.found != EXIT_SURE; steps++) {
		if (explorer.path.offset < search->code.left && advance(&explorer))
			continue;
		if (!explorer.waiting_count)
			break;
		explorer.path = explorer.waiting[--explorer.waiting_count];
	}
	return explorer.found;
}

struct exit_rule exit_by_size(uint32_t frame_size)
{
	struct code_path path;

	start_path(&path, 0);
	return rule_by_size(&path, frame_size);
}
