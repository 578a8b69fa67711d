/*
 * Reads forward from well before the address: decoding that starts inside an instruction falls into
 * step within a few. It leans toward seeing the start of a function where there is none, which only
 * cuts a stack.
 */

#include "dso/arch/x86.h"

#define FUNCTION_ALIGNMENT 16

enum {
	FROM_BEFORE = 1,
	FROM_AFTER = 2
};

enum x86_kind {
	KIND_OTHER,
	KIND_FILLER,
	KIND_RETURN,
	KIND_JUMP,
	KIND_CALL,
	KIND_PUSH_FP,
	KIND_SET_FP,
	KIND_POP_FP,
	KIND_MOVE_SP,
};

static enum x86_kind kind_of(struct x86_instruction instruction)
{
	const uint8_t *code = instruction.opcode;
	bool is_low = !(instruction.rex & ~REX_WIDE); /* it names none of r8 to r15 */

	switch (code[0]) {
	case 0x90: /* nop */
	case 0xcc: /* int3 */
		return KIND_FILLER;
	case 0x8d: /* lea 0(%esi), %esi, which i386 pads with */
		return (code[1] & 0x38) == 0x30 && !instruction.rex ? KIND_FILLER : KIND_OTHER;
	case 0x0f: /* a long nop; ud2 */
		return code[1] == 0x1f ? KIND_FILLER : code[1] == 0x0b ? KIND_RETURN : KIND_OTHER;
	case 0xc2:
	case 0xc3:
	case 0xf4: /* hlt */
		return KIND_RETURN;
	case 0xff:
		return (code[1] & 0x38) == 0x20 ? KIND_JUMP : KIND_OTHER;
	case 0xe9:
	case 0xeb:
		return KIND_JUMP;
	case 0xe8:
		return KIND_CALL;
	case 0x55:
		return is_low ? KIND_PUSH_FP : KIND_OTHER;
	case 0x5d:
	case 0xc9: /* leave */
		return is_low ? KIND_POP_FP : KIND_OTHER;
	case 0x89:
	case 0x8b:
		return is_low && code[1] == (code[0] == 0x89 ? 0xe5 : 0xec) ? KIND_SET_FP :
									      KIND_OTHER;
	case 0x81:
	case 0x83: /* arithmetic with a constant */
		return is_low && (code[1] & 0xc7) == 0xc4 ? KIND_MOVE_SP : KIND_OTHER;
	default:
		return KIND_OTHER;
	}
}

/* Only conditional jumps are sure to stay in their function. */
static void mark_branches(const struct code_window *window, unsigned word, uint8_t *marks)
{
	for (size_t at = 0, target; at < window->size;) {
		struct x86_instruction instruction = x86_split(window->code + at, word);
		const uint8_t *code = instruction.opcode;

		at += instruction.length;
		if ((code[0] & 0xf0) == 0x70)
			target = at + x86_signed(code + 1, 1);
		else if (code[0] == 0x0f && (code[1] & 0xf0) == 0x80)
			target = at + x86_signed(code + 2, 4);
		else
			continue;
		if (target <= window->site)
			marks[target] |= target >= at ? FROM_BEFORE : FROM_AFTER;
	}
}

struct scan_state {
	struct entry_scan scan;
	enum x86_kind last; /* that was no filler */
	bool is_padded;	    /* filler has followed it */
	bool jumps_ahead;
	bool has_pushed, has_popped;
};

static bool is_entry(const struct scan_state *state, uint64_t address, uint8_t mark)
{
	bool is_aligned = address % FUNCTION_ALIGNMENT == 0;

	/* A loop may start right at an entry, but only a jump leads into the middle of one. */
	if (state->last == KIND_RETURN)
		return !(mark & FROM_BEFORE);
	if (state->last == KIND_CALL) /* one that never returns */
		return !mark && is_aligned && state->is_padded;
	if (state->last != KIND_JUMP || mark)
		return false;
	return !state->scan.from_record || state->has_popped || (is_aligned && !state->jumps_ahead);
}

static void take(struct scan_state *state, struct x86_instruction instruction, enum x86_kind kind,
		 uint16_t distance)
{
	if (kind == KIND_SET_FP && state->has_pushed)
		state->scan.from_record = distance;
	/* What that uncovers may be the return address of an earlier call. */
	if (kind == KIND_MOVE_SP)
		state->scan.is_bare = false;
	if (state->last == KIND_RETURN || state->last == KIND_JUMP)
		state->has_popped = false;
	state->has_pushed |= kind == KIND_PUSH_FP;
	state->has_popped |= kind == KIND_POP_FP;
	state->jumps_ahead = instruction.opcode[0] == 0xeb && instruction.opcode[1] < 0x80;
	state->last = kind;
}

/* Once the frame pointer is restored, the return address is on top again. */
static struct entry_scan conclude(const struct scan_state *state)
{
	if (state->scan.from_record && state->has_popped && state->last != KIND_RETURN &&
	    state->last != KIND_JUMP)
		return (struct entry_scan){ .from_entry = state->scan.from_entry, .is_bare = true };
	return state->scan;
}

/* The jump and the return in gcc's inline retpoline for a call end no function. */
static bool is_inline_retpoline(const struct code_window *window, size_t at, unsigned word)
{
	struct thunk thunk;

	return window->code[at] == 0xeb && at >= THUNK_REACH &&
	       at + 2 + THUNK_REACH <= window->size &&
	       x86_find_thunk(window->code + at + 2, word, &thunk) && thunk.from_start == 2;
}

struct entry_scan x86_scan_entry(const struct code_window *window, unsigned word)
{
	struct scan_state state = { .scan.from_entry = window->site };
	uint8_t marks[ENTRY_SCAN_BEFORE + 1] = {};

	mark_branches(window, word, marks);
	for (size_t at = 0; at <= window->site;) {
		struct x86_instruction instruction = x86_split(window->code + at, word);
		enum x86_kind kind = kind_of(instruction);
		uint16_t distance = window->site - at;

		if ((kind != KIND_FILLER || marks[at]) &&
		    is_entry(&state, window->address + at, marks[at]))
			state = (struct scan_state){ .scan = { .from_entry = distance,
							       .is_bare = true } };
		if (!distance)
			return conclude(&state);
		if (is_inline_retpoline(window, at, word)) {
			instruction.length += window->code[at + 1];
			kind = KIND_OTHER;
		}
		if (kind != KIND_FILLER || marks[at])
			take(&state, instruction, kind, distance);
		state.is_padded = kind == KIND_FILLER;
		at += instruction.length;
	}
	return (struct entry_scan){}; /* the decoding never fell into step */
}
