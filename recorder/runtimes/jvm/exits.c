#include "recorder/runtimes/jvm/exits.h"

#include "dso/arch/x86_machine.h"

#define WORD 8
#define X86_R13 13
/* and $-16, %rsp, which changes nothing where an exception is passed on */
#define ALIGN_STACK "\x48\x83\xe4\xf0"
#define POP_RDX 0x5a
#define STORE_RAX_ON_TOP "\x48\x89\x04\x24"
#define MOST_STEPS 4096
#define MOST_BRANCHES 24
#define MOST_TARGETS 256

struct code_path {
	size_t offset;
	struct x86_machine machine;
	struct term popped_rdx; /* a handler of exceptions takes the return address there */
};

struct explorer {
	const struct exit_search *search;
	struct code_path path, waiting[MOST_BRANCHES];
	size_t waiting_count;
	size_t targets[MOST_TARGETS], target_count;
	enum exit_kind found;
	struct exit_rule *rule;
	struct x86_symbols symbols;
};

static struct recipe recipe_for(const struct x86_machine *machine, struct term term)
{
	static const uint8_t dwarf_numbers[] = { JVM_RAX, 2, 1, JVM_RBX, JVM_RSP, JVM_RBP, 4, 5 };
	struct recipe recipe = { .offsets[0] = term.offset };

	while (term.symbol >= FIRST_NEW_SYMBOL && recipe.loads < MOST_LOADS) {
		term = machine->symbols->loaded_from[term.symbol];
		memmove(recipe.offsets + 1, recipe.offsets,
			++recipe.loads * sizeof(*recipe.offsets));
		recipe.offsets[0] = term.offset;
	}
	if (term.symbol >= X86_REGISTERS)
		recipe.base = MAX_REGISTERS;
	else
		recipe.base = term.symbol < sizeof(dwarf_numbers) ? dwarf_numbers[term.symbol] :
								    term.symbol;
	return recipe;
}

/* For a frame of that size, whose last words are the frame pointer and the return address. */
static struct exit_rule rule_by_size(struct x86_machine *machine, uint32_t size)
{
	struct term end = term_plus(machine->registers[X86_SP], size);
	struct term fp = size > WORD ? x86_load(machine, term_plus(end, -WORD - WORD)) :
				       machine->registers[X86_BP];

	return (struct exit_rule){ .pc = recipe_for(machine,
						    x86_load(machine, term_plus(end, -WORD))),
				   .sp = recipe_for(machine, end),
				   .fp = recipe_for(machine, fp),
				   .r13 = recipe_for(machine, machine->registers[X86_R13]) };
}

/* The interpreter takes its caller's stack pointer in r13, as it moves the return address. */
static struct exit_rule rule_of_interpreter(struct x86_machine *machine, uint32_t size)
{
	struct exit_rule rule = rule_by_size(machine, size);

	rule.sp = rule.r13;
	return rule;
}

static void offer(struct explorer *explorer, enum exit_kind kind, struct exit_rule rule)
{
	/* Deoptimization returns into frames that it makes up from what a call has left in rax. */
	if (kind <= explorer->found || rule.pc.base == MAX_REGISTERS ||
	    (rule.pc.base == JVM_RAX && rule.pc.loads))
		return;
	explorer->found = kind;
	*explorer->rule = rule;
}

static void jump_indirectly(struct explorer *explorer, struct x86_instruction in)
{
	struct x86_machine *machine = &explorer->path.machine;
	struct term popped = explorer->path.popped_rdx;
	enum code_role role = explorer->search->role;
	bool is_to_register = in.opcode[1] >= 0xc0;

	/* Of the adapters, the one that leads to the interpreter jumps through rcx. */
	if (role == CODE_ADAPTER && is_to_register && !in.rex && (in.opcode[1] & 7) == X86_CX) {
		offer(explorer, EXIT_SURE, rule_of_interpreter(machine, WORD));
	} else if ((role == CODE_INTERPRETER || role == CODE_THROWING) && is_to_register) {
		struct exit_rule rule = rule_by_size(machine, 0);

		rule.pc = recipe_for(machine, popped.symbol != SYMBOL_UNKNOWN ?
						      popped :
						      x86_operand(machine, in));
		offer(explorer, EXIT_SURE, rule);
	} else {
		offer(explorer, EXIT_COMPUTED, rule_by_size(machine, WORD));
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
		offer(explorer, EXIT_JUMP, rule_by_size(&path->machine, WORD));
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

/* Stubs save more registers than the machine remembers. None keeps anything below its stack. */
static void drop_dead_stores(struct x86_machine *machine)
{
	struct term sp = machine->registers[X86_SP];
	unsigned kept = 0;

	if (sp.symbol != X86_SP && sp.symbol != X86_R13)
		return;
	for (unsigned i = 0; i < machine->store_count; i++) {
		struct term at = machine->stores[i].address;

		if (at.symbol == sp.symbol && at.offset >= sp.offset)
			machine->stores[kept++] = machine->stores[i];
	}
	machine->store_count = kept;
}

static void execute(struct code_path *path, struct x86_instruction in, enum code_role role)
{
	struct x86_machine *machine = &path->machine;

	if (role == CODE_THROWING && memcmp(in.start, ALIGN_STACK, strlen(ALIGN_STACK)) == 0)
		return;
	drop_dead_stores(machine);
	/* That is how an adapter moves the return address, which the machine keeps if it is pushed.
	 */
	if (role == CODE_ADAPTER && !memcmp(in.start, STORE_RAX_ON_TOP, strlen(STORE_RAX_ON_TOP))) {
		machine->registers[X86_SP] = term_plus(machine->registers[X86_SP], WORD);
		x86_push(machine, machine->registers[X86_AX]);
	}
	x86_execute(machine, in);
	if (*in.start == POP_RDX)
		path->popped_rdx = machine->registers[X86_DX];
}

/* False if the path ends here. */
static bool advance(struct explorer *explorer)
{
	const struct exit_search *search = explorer->search;
	struct code_path *path = &explorer->path;
	struct x86_instruction in = x86_split(search->code.at + path->offset, WORD);
	struct flow flow = x86_flow(in);
	size_t start = path->offset;

	path->offset += in.length;
	if (flow.kind == FLOW_JUMP)
		return jump(explorer, start + flow.target, flow.goes_on);
	if (*in.opcode == 0xc3) {
		offer(explorer, EXIT_SURE, rule_by_size(&path->machine, WORD));
	} else if (*in.opcode == 0xff && !flow.goes_on) {
		jump_indirectly(explorer, in);
	} else if (x86_is_call(in, WORD) && search->is_sized_at &&
		   search->is_sized_at(search->context, path->offset)) {
		offer(explorer, EXIT_SURE, rule_by_size(&path->machine, search->frame_size));
		return false;
	} else if (search->role == CODE_INTERPRETER && !memcmp(in.start, SET_FRAME_POINTER, 3)) {
		offer(explorer, EXIT_SURE, rule_of_interpreter(&path->machine, 2 * WORD));
		return false;
	} else {
		execute(path, in, search->role);
	}
	return flow.goes_on;
}

enum exit_kind exit_find(const struct exit_search *search, size_t offset, struct exit_rule *rule)
{
	struct explorer explorer; /* most of it is never touched */

	explorer.search = search;
	explorer.rule = rule;
	explorer.found = EXIT_NONE;
	explorer.waiting_count = explorer.target_count = 0;
	explorer.path = (struct code_path){ .offset = offset, .popped_rdx.symbol = SYMBOL_UNKNOWN };
	x86_machine_start(&explorer.path.machine, &explorer.symbols, WORD);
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
	struct x86_symbols symbols;
	struct x86_machine machine;

	x86_machine_start(&machine, &symbols, WORD);
	return rule_by_size(&machine, frame_size);
}
