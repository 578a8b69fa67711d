#include "dso/unwind/expression.h"

#include <dwarf.h>

#include "base/cursor.h"

#define MOST_VALUES 32
/* Expressions can branch backward. */
#define MOST_STEPS 256

/* Misuse is sticky, as with a cursor. */
struct evaluation {
	const struct machine *machine;
	uint64_t values[MOST_VALUES];
	size_t depth;
	enum outcome outcome;
};

static void push(struct evaluation *state, uint64_t value)
{
	if (state->depth < MOST_VALUES)
		state->values[state->depth++] = machine_wrap(state->machine, value);
	else
		state->outcome = OUTCOME_INVALID;
}

static uint64_t peek(struct evaluation *state, uint64_t below)
{
	if (below < state->depth)
		return state->values[state->depth - 1 - below];
	state->outcome = OUTCOME_INVALID;
	return 0;
}

static uint64_t pop(struct evaluation *state)
{
	uint64_t value = peek(state, 0);

	state->depth -= state->depth > 0;
	return value;
}

static void push_register(struct evaluation *state, uint64_t number, uint64_t offset)
{
	uint64_t value;

	if (machine_register(state->machine, number, &value))
		push(state, value + offset);
	else
		state->outcome = OUTCOME_INVALID;
}

static void dereference(struct evaluation *state)
{
	uint64_t value;

	if (machine_read(state->machine, pop(state), &value))
		push(state, value);
	else if (state->outcome == OUTCOME_DONE)
		state->outcome = OUTCOME_OFF_STACK;
}

static uint64_t combine(struct evaluation *state, uint8_t atom)
{
	unsigned bits = 8 * state->machine->arch->word;
	uint64_t b = pop(state), a = pop(state);
	int order = COMPARE(sign_extend(a, bits), sign_extend(b, bits));

	switch (atom) {
	case DW_OP_and:
		return a & b;
	case DW_OP_or:
		return a | b;
	case DW_OP_xor:
		return a ^ b;
	case DW_OP_plus:
		return a + b;
	case DW_OP_minus:
		return a - b;
	case DW_OP_mul:
		return a * b;
	case DW_OP_shl:
		return b < bits ? a << b : 0;
	case DW_OP_shr:
		return b < bits ? a >> b : 0;
	case DW_OP_eq:
		return order == 0;
	case DW_OP_ne:
		return order != 0;
	case DW_OP_lt:
		return order < 0;
	case DW_OP_le:
		return order <= 0;
	case DW_OP_gt:
		return order > 0;
	case DW_OP_ge:
		return order >= 0;
	default:
		state->outcome = OUTCOME_INVALID;
		return 0;
	}
}

static void swap(struct evaluation *state)
{
	uint64_t top = pop(state), below = pop(state);

	push(state, top);
	push(state, below);
}

static void execute(struct evaluation *state, const Dwarf_Op *op, uint64_t cfa)
{
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		push(state, op->atom - DW_OP_lit0);
		break;
	case DW_OP_const1u ... DW_OP_consts:
		push(state, op->number);
		break;
	case DW_OP_breg0 ... DW_OP_breg31:
		push_register(state, op->atom - DW_OP_breg0, op->number);
		break;
	case DW_OP_bregx:
		push_register(state, op->number, op->number2);
		break;
	case DW_OP_call_frame_cfa:
		push(state, cfa);
		break;
	case DW_OP_plus_uconst:
		push(state, pop(state) + op->number);
		break;
	case DW_OP_deref:
		dereference(state);
		break;
	case DW_OP_dup:
		push(state, peek(state, 0));
		break;
	case DW_OP_over:
		push(state, peek(state, 1));
		break;
	case DW_OP_pick:
		push(state, peek(state, op->number));
		break;
	case DW_OP_drop:
		pop(state);
		break;
	case DW_OP_swap:
		swap(state);
		break;
	case DW_OP_neg:
		push(state, -pop(state));
		break;
	case DW_OP_not:
		push(state, ~pop(state));
		break;
	case DW_OP_nop:
		break;
	default:
		push(state, combine(state, op->atom));
	}
}

/* The index of a branch's target. One that is no operation's start ends the expression. */
static size_t branch(struct expression expression, const Dwarf_Op *op)
{
	uint64_t target = op->offset + 3 + (int16_t)op->number;
	size_t i = 0;

	while (i < expression.count && expression.ops[i].offset != target)
		i++;
	return i;
}

enum outcome expression_evaluate(struct expression expression, const struct machine *machine,
				 uint64_t cfa, uint64_t *result)
{
	struct evaluation state = { .machine = machine };

	for (size_t i = 0, steps = 0; i < expression.count && state.outcome == OUTCOME_DONE;) {
		const Dwarf_Op *op = &expression.ops[i++];

		if (++steps > MOST_STEPS)
			return OUTCOME_INVALID;
		if (op->atom != DW_OP_skip && op->atom != DW_OP_bra)
			execute(&state, op, cfa);
		else if (op->atom == DW_OP_skip || pop(&state))
			i = branch(expression, op);
	}
	if (state.outcome == OUTCOME_DONE)
		*result = pop(&state);
	return state.outcome;
}
