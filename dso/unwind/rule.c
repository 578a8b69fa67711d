#include "dso/unwind/rule.h"

#include <dwarf.h>
#include <xxhash.h>

const struct rule *rule_pool_keep(struct rule_pool *pool, const struct rule *rule)
{
	size_t size = rule_size(rule);
	uint64_t hash = XXH3_64bits(rule, size);
	const struct rule *kept = map_get_pointer(&pool->by_hash, hash, size);

	if (kept && memcmp(kept, rule, size) == 0)
		return kept;
	kept = arena_copy(&pool->arena, rule, size);
	return kept && map_put_pointer(&pool->by_hash, hash, size, kept) ? kept : NULL;
}

void rule_pool_free(struct rule_pool *pool)
{
	map_free(&pool->by_hash);
	arena_free(&pool->arena);
}

static bool fits_offset(uint64_t offset)
{
	return (int64_t)offset == (int32_t)offset;
}

static bool keep_expression(struct cfi_location *location, enum location_kind kind,
			    struct cfi_expression expression, struct arena *arena)
{
	expression.ops = arena_copy(arena, expression.ops, expression.count * sizeof(Dwarf_Op));
	location->kind = kind;
	location->expression = arena_copy(arena, &expression, sizeof(expression));
	return expression.ops && location->expression;
}

static bool compile_cfa(struct cfi_location *cfa, struct cfi_expression expression,
			struct arena *arena)
{
	const Dwarf_Op *op = expression.ops;

	if (expression.count > 1 || op->atom != DW_OP_bregx || op->number >= MAX_REGISTERS ||
	    !fits_offset(op->number2))
		return keep_expression(cfa, IS_EXPRESSION, expression, arena);
	*cfa = (struct cfi_location){ .kind = IS_REGISTER,
				      .base = op->number,
				      .offset = (int32_t)op->number2 };
	return true;
}

static bool compile_saved(struct cfi_location *saved, struct cfi_expression expression,
			  struct arena *arena)
{
	const Dwarf_Op *ops = expression.ops, *last = &ops[expression.count - 1];

	if (ops->atom == DW_OP_call_frame_cfa && expression.count == 2 &&
	    last->atom == DW_OP_plus_uconst && fits_offset(last->number)) {
		saved->kind = AT_CFA;
		saved->offset = (int32_t)last->number;
		return true;
	}
	if (ops->atom == DW_OP_regx && ops->number < MAX_REGISTERS) {
		saved->kind = IS_REGISTER;
		saved->base = ops->number;
		return true;
	}
	if (last->atom != DW_OP_stack_value)
		return keep_expression(saved, AT_EXPRESSION, expression, arena);
	expression.count--;
	return keep_expression(saved, IS_EXPRESSION, expression, arena);
}

static struct cfi_location *add_location(struct rule *rule, unsigned target)
{
	rule->saved[rule->count] = (struct cfi_location){ .target = target };
	return &rule->saved[rule->count++];
}

static void add_saved(struct rule *rule, unsigned target, int32_t offset)
{
	add_location(rule, target)->offset = offset;
}

static void add_return_in_register(struct rule *rule, const struct arch *arch, unsigned number)
{
	*add_location(rule, arch->pc) =
		(struct cfi_location){ .kind = IS_REGISTER, .target = arch->pc, .base = number };
}

/* The return address comes first, so that a stack that ends is found out at once. */
static bool compile_return(struct rule *rule, const struct arch *arch, Dwarf_Frame *row, int column,
			   struct arena *arena)
{
	Dwarf_Op room[3], *ops;
	size_t count;

	if (column < 0 || column >= MAX_REGISTERS ||
	    dwarf_frame_register(row, column, room, &ops, &count) != 0)
		rule->kind = RULE_NONE;
	else if (count)
		return compile_saved(add_location(rule, arch->pc),
				     (struct cfi_expression){ .ops = ops, .count = count }, arena);
	else if (ops) /* libdw's way to say "undefined" */
		rule->kind = RULE_ROOT;
	else
		add_return_in_register(rule, arch, column);
	return true;
}

bool rule_from_cfi(struct rule *rule, const struct arch *arch, Dwarf_Frame *row,
		   struct arena *arena)
{
	bool is_signal = false;
	int column = dwarf_frame_info(row, NULL, NULL, &is_signal);
	/* The stack pointer is the CFA unless the row says otherwise, as longjmp's does. */
	uint64_t wanted = is_signal ? UINT64_MAX : arch->callee_saved | UINT64_C(1) << arch->sp;
	Dwarf_Op room[3], *ops;
	size_t count;

	*rule = (struct rule){ .kind = RULE_NONE };
	if (dwarf_frame_cfa(row, &ops, &count) != 0 || !count)
		return true;
	rule->kind = is_signal ? RULE_SIGNAL : RULE_CALLER;
	if (!compile_cfa(&rule->cfa, (struct cfi_expression){ .ops = ops, .count = count },
			 arena) ||
	    !compile_return(rule, arch, row, column, arena))
		return false;
	for (unsigned number = 0; number < arch->registers; number++) {
		/* libdw's default is "undefined" even for some callee-saved ones: keep them. */
		if (number == arch->pc || !(wanted >> number & 1) ||
		    dwarf_frame_register(row, (int)number, room, &ops, &count) != 0 || !count)
			continue;
		if (number == arch->sp && count == 2 && ops[0].atom == DW_OP_call_frame_cfa &&
		    ops[1].atom == DW_OP_stack_value)
			continue;
		if (!compile_saved(add_location(rule, number),
				   (struct cfi_expression){ .ops = ops, .count = count }, arena))
			return false;
	}
	return true;
}

static void start_rule(struct rule *rule, enum rule_kind kind, unsigned base, uint32_t offset)
{
	*rule = (struct rule){
		.kind = kind,
		.cfa = { .kind = IS_REGISTER, .base = base, .offset = (int32_t)offset },
	};
}

void rule_from_frame_size(struct rule *rule, const struct arch *arch, uint32_t size)
{
	start_rule(rule, RULE_CALLER, arch->sp, arch->link ? size : size + arch->word);
	if (!arch->link)
		add_saved(rule, arch->pc, -(int32_t)arch->word);
	else if (size) /* at the bottom of the frame */
		add_saved(rule, arch->pc, (int32_t)-size);
	else
		add_return_in_register(rule, arch, arch->link);
}

void rule_add_frame_record(struct rule *rule, const struct arch *arch)
{
	add_saved(rule, arch->fp, rule->saved[0].offset - (int32_t)arch->word);
}

void rule_from_frame_pointer(struct rule *rule, const struct arch *arch)
{
	start_rule(rule, RULE_CALLER, arch->fp, 2 * arch->word);
	add_saved(rule, arch->pc, -(int32_t)arch->word);
	rule_add_frame_record(rule, arch);
}

void rule_from_layout(struct rule *rule, const struct arch *arch, const struct frame_layout *layout)
{
	start_rule(rule, RULE_CALLER, layout->base, layout->size);
	if (layout->is_indirect)
		rule->cfa = (struct cfi_location){ .kind = AT_REGISTER,
						   .base = layout->base,
						   .offset = layout->slot,
						   .addend = layout->size };
	rule->builds_callers_frame = layout->builds_callers_frame;
	rule->jumps_by = layout->jumps_by;
	rule->ends_in_jump = layout->ends_in_jump;
	if (layout->return_in)
		add_return_in_register(rule, arch, layout->return_in - 1);
	else if (!arch->link)
		add_saved(rule, arch->pc, -(int32_t)arch->word);
	else if (layout->saved >> arch->link & 1)
		add_saved(rule, arch->pc, layout->saved_at[arch->link]);
	else
		add_return_in_register(rule, arch, arch->link);
	for (unsigned number = 0; number < arch->registers; number++)
		if (layout->saved_from[number])
			*add_location(rule, number) =
				(struct cfi_location){ .kind = AT_REGISTER,
						       .target = number,
						       .base = layout->saved_from[number] - 1,
						       .offset = layout->saved_at[number] };
		else if ((layout->saved & arch->callee_saved) >> number & 1)
			add_saved(rule, number, layout->saved_at[number]);
		else if (layout->lost >> number & 1)
			add_location(rule, number)->kind = IS_LOST;
}

void rule_return_by_jump(struct rule *rule, const struct arch *arch)
{
	struct cfi_location *sp = add_location(rule, arch->sp);

	sp->kind = IS_REGISTER;
	sp->base = rule->cfa.base;
	sp->offset = (int32_t)((int64_t)rule->cfa.offset - arch->word);
	rule->saved[0] = (struct cfi_location){ .kind = IS_REGISTER,
						.target = arch->pc,
						.base = rule->jumps_by - 1 };
}

void rule_from_trampoline(struct rule *rule, const struct arch *arch)
{
	start_rule(rule, RULE_SIGNAL, arch->sp, 0);
	for (unsigned number = 0; number < arch->registers; number++)
		add_saved(rule, number, arch->trampoline.saved_at[number]);
}

const struct cfi_location *rule_saved_frame_pointer(const struct rule *rule,
						    const struct arch *arch)
{
	for (unsigned i = 0; i < rule->count; i++)
		if (rule->saved[i].target == arch->fp)
			return &rule->saved[i];
	return NULL;
}

bool rule_saves_frame_record(const struct rule *rule, const struct arch *arch)
{
	const struct cfi_location *saved = rule_saved_frame_pointer(rule, arch);

	return saved && saved->kind == AT_CFA && rule->saved[0].kind == AT_CFA &&
	       rule->saved[0].offset == saved->offset + (int32_t)arch->word;
}

bool rule_has_same_frame(const struct rule *rule, const struct rule *other)
{
	return rule->cfa.kind == other->cfa.kind && rule->cfa.base == other->cfa.base &&
	       rule->cfa.offset == other->cfa.offset;
}

bool rule_has_frame_record(const struct rule *rule, const struct arch *arch)
{
	const struct cfi_location *saved = rule_saved_frame_pointer(rule, arch);

	if (rule->go_role)
		return rule->go_role != GO_FRAMELESS;
	if (rule->kind != RULE_CALLER || !saved)
		return false;
	/* With a link register, compilers that keep frame records still describe them from sp. */
	if (arch->link)
		return rule_saves_frame_record(rule, arch);
	/* A function that realigns its stack has an expression that starts from its record. */
	return saved->kind == AT_EXPRESSION ||
	       (rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->fp &&
		rule->cfa.offset == 2 * (int32_t)arch->word);
}

static inline enum outcome locate(const struct cfi_location *location,
				  const struct unwind_state *state, uint64_t cfa, uint64_t *value)
{
	uint64_t address = unwind_state_wrap(state, cfa + location->offset);

	if (location->kind != AT_CFA && location->kind < AT_EXPRESSION) {
		if (location->kind == IS_LOST ||
		    !unwind_state_register(state, location->base, value))
			return OUTCOME_INVALID;
		*value = unwind_state_wrap(state, *value + location->offset);
		if (location->kind == IS_REGISTER)
			return OUTCOME_DONE;
		if (!unwind_state_read(state, *value, value))
			return OUTCOME_OFF_STACK;
		*value = unwind_state_wrap(state, *value + location->addend);
		return OUTCOME_DONE;
	}
	if (location->kind != AT_CFA) {
		enum outcome outcome =
			expression_evaluate(*location->expression, state, cfa, value);

		if (outcome != OUTCOME_DONE || location->kind == IS_EXPRESSION)
			return outcome;
		address = *value;
	}
	if (unwind_state_read(state, address, value))
		return OUTCOME_DONE;
	/* Compilers do not describe an epilogue's pops: a slot below the stack was restored. */
	return address < state->registers.value[state->arch->sp] &&
			       location->target != state->arch->pc &&
			       unwind_state_register(state, location->target, value) ?
		       OUTCOME_DONE :
		       OUTCOME_OFF_STACK;
}

enum outcome rule_apply(const struct rule *rule, struct unwind_state *state)
{
	const struct arch *arch = state->arch;
	uint64_t cfa, values[MAX_REGISTERS], lost = 0;
	enum outcome outcome = locate(&rule->cfa, state, 0, &cfa);

	if (outcome != OUTCOME_DONE)
		return outcome;
	for (unsigned i = 0; i < rule->count; i++) {
		outcome = locate(&rule->saved[i], state, cfa, &values[i]);
		if (outcome == OUTCOME_DONE)
			continue;
		if (rule->saved[i].target == arch->pc)
			return outcome;
		lost |= UINT64_C(1) << rule->saved[i].target;
		values[i] = 0;
	}
	/*
	 * A caller's row names a scratch register only if the compiler knows that the call spares
	 * it, as i386's thunk for the pc does. No call spares the link register.
	 */
	if (arch->link)
		state->registers.known &= ~(UINT64_C(1) << arch->link);
	unwind_state_set(state, arch->sp, cfa);
	for (unsigned i = 0; i < rule->count; i++)
		unwind_state_set(state, rule->saved[i].target, values[i]);
	state->registers.known &= ~lost;
	state->registers.value[arch->pc] &= arch->address_mask;
	return OUTCOME_DONE;
}
