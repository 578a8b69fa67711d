/*
 * Before version 15, clang describes a frame only from the end of its prologue, and as if it had no
 * epilogue. Believing that would skip a caller, so the few instructions of either are followed.
 */
#include "dso/arch/aarch64_frame.h"

#include "base/cursor.h"

#define FP 29
#define SP 31
#define KEPT_REGISTERS (UINT64_C(0xfff) << 19)

/* What an instruction does to the stack. */
struct effect {
	int32_t move;		  /* of the stack pointer */
	uint8_t count, number[2]; /* the general registers that it stores or loads */
	int32_t offset;		  /* of their slots, from the stack pointer before it */
	bool is_load;
	bool loses_sp; /* it sets the stack pointer from another register */
};

static uint32_t instruction_at(const struct code_window *window, size_t at)
{
	struct cursor in = cursor_over(window->code + at, 4);

	return cursor_little_endian(&in, 4);
}

static bool is_branch(uint32_t instruction)
{
	return (instruction & 0x1c000000) == 0x14000000 && instruction >> 24 != 0xd5;
}

static bool is_jump(uint32_t instruction)
{
	return (instruction & 0xfc000000) == 0x14000000 || instruction >> 16 == 0xd61f; /* b, br */
}

static struct effect transfer_effect(uint32_t code)
{
	struct effect effect = { .number = { code & 31, code >> 10 & 31 },
				 .is_load = code >> 22 & 1 };
	bool is_vector = code >> 26 & 1, moves = false, moves_after = false;

	if ((code & 0x3a000000) == 0x28000000) { /* stp, ldp */
		unsigned size = 4 << (is_vector ? code >> 30 : code >> 31);

		effect.offset = sign_extend(code >> 15, 7) * size;
		effect.count = !is_vector && size == 8 ? 2 : 0;
		moves = code >> 23 & 1;
		moves_after = !(code >> 24 & 1);
	} else if ((code & 0xfba00400) == 0xf8000400) { /* str, ldr, with write-back */
		effect.offset = sign_extend(code >> 12, 9);
		effect.count = !is_vector;
		moves = true;
		moves_after = !(code >> 11 & 1);
	} else if ((code & 0xff800000) == 0xf9000000) { /* str, ldr */
		effect.offset = (code >> 10 & 0xfff) * 8;
		effect.count = 1;
	}
	effect.move = moves ? effect.offset : 0;
	effect.offset = moves && moves_after ? 0 : effect.offset;
	return effect;
}

static struct effect effect_of(uint32_t code)
{
	int32_t amount = (code >> 10 & 0xfff) << (code >> 22 & 1 ? 12 : 0);

	if ((code & 0xbf8003ff) == 0x910003ff) /* add or sub sp, sp, #n */
		return (struct effect){ .move = code >> 30 & 1 ? -amount : amount };
	if ((code & 0xbf80001f) == 0x9100001f || (code & 0xff80001f) == 0x9200001f || /* and */
	    (code & 0xbfe0001f) == 0x8b20001f) /* add or sub of a register */
		return (struct effect){ .loses_sp = true };
	return (code >> 5 & 31) == SP ? transfer_effect(code) : (struct effect){};
}

static void note_slots(struct frame_layout *layout, struct effect effect, int32_t sp)
{
	for (unsigned i = 0; i < effect.count; i++) {
		layout->saved |= KEPT_REGISTERS & UINT64_C(1) << effect.number[i];
		layout->saved_at[effect.number[i]] = sp + effect.offset + 8 * (int32_t)i;
	}
}

static size_t start_of_run(const struct code_window *window)
{
	size_t at = window->site;

	while (at >= 4 && !is_branch(instruction_at(window, at - 4)))
		at -= 4;
	return at;
}

static bool trace_prologue(const struct code_window *window, struct frame_layout *layout)
{
	int32_t sp = 0;

	*layout = (struct frame_layout){ .base = SP };
	for (size_t at = start_of_run(window); at < window->site; at += 4) {
		uint32_t code = instruction_at(window, at);
		struct effect effect = effect_of(code);

		if (effect.loses_sp)
			break;
		if (!effect.is_load)
			note_slots(layout, effect, sp);
		sp += effect.move;
		if ((code & 0xffc003ff) == 0x910003fd) { /* add x29, sp, #n */
			layout->base = FP;
			layout->size = -sp - (int32_t)(code >> 10 & 0xfff);
		} else if (layout->base == SP) {
			layout->size = -sp;
		}
	}
	return layout->size > 0;
}

/* A jump is a tail call only if the frame is taken down on the way to it. */
static bool trace_epilogue(const struct code_window *window, struct frame_layout *layout)
{
	bool has_popped = false;

	*layout = (struct frame_layout){ .base = SP };
	for (size_t at = start_of_run(window); at < window->size; at += 4) {
		uint32_t code = instruction_at(window, at);
		struct effect effect = effect_of(code);

		if (is_branch(code)) {
			for (unsigned number = 0; number < SP; number++)
				layout->saved_at[number] -= layout->size;
			return (code & 0xfffff000) == 0xd65f0000 || /* ret */
			       (has_popped && is_jump(code));
		}
		has_popped |= effect.move > 0;
		if (at < window->site)
			continue;
		if (effect.loses_sp || effect.move < 0 || (effect.count && !effect.is_load))
			return false;
		note_slots(layout, effect, layout->size);
		layout->size += effect.move;
	}
	return false;
}

bool aarch64_trace_frame(const struct code_window *window, bool is_unbuilt,
			 struct frame_layout *layout)
{
	return is_unbuilt ? trace_prologue(window, layout) : trace_epilogue(window, layout);
}
