#include "dso/unwind/expression.h"

#include <dwarf.h>

#include "base/cursor.h"

#define MOST_VALUES 32
/* Expressions can branch backward. */
#define MOST_STEPS 256

/* Misuse is sticky, as with a cursor. */
struct evaluator {
	const struct unwind_state *state;
	uint64_t values[MOST_VALUES];
	size_t depth;
	enum outcome outcome;
};

static void push(struct evaluator *eval, uint64_t value)
{
	if (eval->depth < MOST_VALUES)
		eval->values[eval->depth++] = unwind_state_wrap(eval->state, value);
	else
		eval->outcome = OUTCOME_INVALID;
}

static uint64_t peek(struct evaluator *eval, uint64_t below)
{
	if (below < eval->depth)
		return eval->values[eval->depth - 1 - below];
	eval->outcome = OUTCOME_INVALID;
	return 0;
}

static uint64_t pop(struct evaluator *eval)
{
	uint64_t value = peek(eval, 0);

	eval->depth -= eval->depth > 0;
	return value;
}

static void push_register(struct evaluator *eval, uint64_t number, uint64_t offset)
{
	uint64_t value;

	if (unwind_state_register(eval->state, number, &value))
		push(eval, value + offset);
	else
		eval->outcome = OUTCOME_INVALID;
}

static void dereference(struct evaluator *eval)
{
	uint64_t value;

	if (unwind_state_read(eval->state, pop(eval), &value))
		push(eval, value);
	else if (eval->outcome == OUTCOME_DONE)
		eval->outcome = OUTCOME_OFF_STACK;
}

static uint64_t combine(struct evaluator *eval, uint8_t atom)
{
	unsigned bits = 8 * eval->state->arch->word;
	uint64_t b = pop(eval), a = pop(eval);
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
		eval->outcome = OUTCOME_INVALID;
		return 0;
	}
}

static void swap(struct evaluator *eval)
{
	uint64_t top = pop(eval), below = pop(eval);

	push(eval, top);
	push(eval, below);
}

static void execute(struct evaluator *eval, const Dwarf_Op *op, uint64_t cfa)
{
	switch (op->atom) {
	case DW_OP_lit0 ... DW_OP_lit31:
		push(eval, op->atom - DW_OP_lit0);
		break;
	case DW_OP_const1u ... DW_OP_consts:
		push(eval, op->number);
		break;
	case DW_OP_breg0 ... DW_OP_breg31:
		push_register(eval, op->atom - DW_OP_breg0, op->number);
		break;
	case DW_OP_bregx:
		push_register(eval, op->number, op->number2);
		break;
	case DW_OP_call_frame_cfa:
		push(eval, cfa);
		break;
	case DW_OP_plus_uconst:
		push(eval, pop(eval) + op->number);
		break;
	case DW_OP_deref:
		dereference(eval);
		break;
	case DW_OP_dup:
		push(eval, peek(eval, 0));
		break;
	case DW_OP_over:
		push(eval, peek(eval, 1));
		break;
	case DW_OP_pick:
		push(eval, peek(eval, op->number));
		break;
	case DW_OP_drop:
		pop(eval);
		break;
	case DW_OP_swap:
		swap(eval);
		break;
	case DW_OP_neg:
		push(eval, -pop(eval));
		break;
	case DW_OP_not:
		push(eval, ~pop(eval));
		break;
	case DW_OP_nop:
		break;
	default:
		push(eval, combine(eval, op->atom));
	}
}

/* The index of a branch's target. One that is no operation's start ends the expression. */
static size_t branch(struct cfi_expression expression, const Dwarf_Op *op)
{
	uint64_t target = op->offset + 3 + (int16_t)op->number;
	size_t i = 0;

	while (i < expression.count && expression.ops[i].offset != target)
		i++;
	return i;
}

enum outcome expression_evaluate(struct cfi_expression expression, const struct unwind_state *state,
				 uint64_t cfa, uint64_t *result)
{
	struct evaluator eval = { .state = state };

	for (size_t i = 0, steps = 0; i < expression.count && eval.outcome == OUTCOME_DONE;) {
		const Dwarf_Op *op = &expression.ops[i++];

		if (++steps > MOST_STEPS)
			return OUTCOME_INVALID;
		if (op->atom != DW_OP_skip && op->atom != DW_OP_bra)
			execute(&eval, op, cfa);
		else if (op->atom == DW_OP_skip || pop(&eval))
			i = branch(expression, op);
	}
	if (eval.outcome == OUTCOME_DONE)
		*result = pop(&eval);
	return eval.outcome;
}
