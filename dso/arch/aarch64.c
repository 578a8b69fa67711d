/* 64-bit Arm. */
#include <elf.h>

#include "base/cursor.h"
#include "dso/arch/arch.h"

static uint32_t instruction_at(const uint8_t *code)
{
	struct cursor in = cursor_over(code, 4);

	return cursor_little_endian(&in, 4);
}

static enum call_kind classify_call(uint32_t instruction, int64_t *target)
{
	if ((instruction & 0xfc000000) == 0x94000000) { /* bl */
		*target = sign_extend(instruction, 26) * 4 - 4;
		return CALL_DIRECT;
	}
	/* blr, and its forms that authenticate */
	return (instruction & 0xfefff000) == 0xd63f0000 ? CALL_INDIRECT : CALL_NONE;
}

static enum call_kind call_before(const uint8_t *code, int64_t *target)
{
	return classify_call(instruction_at(code + CODE_BEFORE - 4), target);
}

/* A return, or any of the four instructions of a PLT stub, which alone use x16 and x17 so. */
static bool is_leaving(const uint8_t *code)
{
	uint32_t instruction = instruction_at(code);

	return instruction == 0xd65f03c0 ||		   /* ret */
	       (instruction & 0x9f00001f) == 0x90000010 || /* adrp x16 */
	       (instruction & 0xffc003ff) == 0xf9400211 || /* ldr x17, [x16, #n] */
	       (instruction & 0xffc003ff) == 0x91000210 || /* add x16, x16, #n */
	       instruction == 0xd61f0220;		   /* br x17 */
}

/* How far a conditional branch leads; 0 for any other instruction. */
static int64_t branch_distance(uint32_t instruction)
{
	if ((instruction & 0xff000000) == 0x54000000 || /* b.cond */
	    (instruction & 0x7e000000) == 0x34000000)	/* cbz, cbnz */
		return sign_extend(instruction >> 5, 19) * 4;
	if ((instruction & 0x7e000000) == 0x36000000) /* tbz, tbnz */
		return sign_extend(instruction >> 5, 14) * 4;
	return 0;
}

static bool may_end_function(uint32_t instruction)
{
	return (instruction & 0xfc000000) == 0x14000000 || /* b */
	       (instruction & 0xfebff000) == 0xd61f0000 || /* br, ret */
	       (instruction & 0xffe0001f) == 0xd4200000;   /* brk */
}

static struct flow flow(const uint8_t *code, unsigned word)
{
	uint32_t instruction = instruction_at(code);
	struct flow flow = { .length = 4,
			     .goes_on = !may_end_function(instruction),
			     .target = branch_distance(instruction) };

	(void)word;
	if ((instruction & 0x7c000000) == 0x14000000) { /* b, bl */
		flow.kind = flow.goes_on ? FLOW_CALL : FLOW_JUMP;
		flow.target = sign_extend(instruction, 26) * 4;
	} else if (flow.target) {
		flow.kind = FLOW_JUMP;
	}
	return flow;
}

/* A function starts after one that has ended, unless a conditional branch leads there. */
static struct entry_scan scan_entry(const struct code_window *window, unsigned word)
{
	bool is_label[ENTRY_SCAN_BEFORE / 4 + 1] = {};
	struct entry_scan found = { .from_entry = window->site };
	int64_t target;

	(void)word;
	for (size_t at = 0; at < window->size; at += 4) {
		int64_t distance = branch_distance(instruction_at(window->code + at));

		if (distance && at + distance <= window->site)
			is_label[(at + distance) / 4] = true;
	}
	for (size_t at = 0; at + 4 <= window->site; at += 4) {
		uint32_t instruction = instruction_at(window->code + at);
		uint16_t left = window->site - at - 4;

		if (may_end_function(instruction) && !is_label[at / 4 + 1])
			found = (struct entry_scan){ .from_entry = left, .is_bare = true };
		else if (instruction == 0xd503201f && found.from_entry == left + 4) /* nop */
			found.from_entry = left;
		else if ((instruction & 0xffc003ff) == 0x910003fd) /* add x29, sp, #n */
			found.from_record = left + 4;
		else if (classify_call(instruction, &target) != CALL_NONE)
			found.is_bare = false;
	}
	return found;
}

#define FP 29
#define SP 31
#define KEPT_REGISTERS (UINT64_C(0xfff) << 19)

/* What an instruction does to the stack. */
struct stack_effect {
	int32_t move;		  /* of the stack pointer */
	uint8_t count, number[2]; /* the general registers that it stores or loads */
	int32_t offset;		  /* of their slots, from the stack pointer before it */
	bool is_load;
	bool loses_sp; /* it sets the stack pointer from another register */
};

static bool is_branch(uint32_t instruction)
{
	return (instruction & 0x1c000000) == 0x14000000 && instruction >> 24 != 0xd5;
}

static bool is_jump(uint32_t instruction)
{
	return (instruction & 0xfc000000) == 0x14000000 || instruction >> 16 == 0xd61f; /* b, br */
}

static struct stack_effect transfer_effect(uint32_t code)
{
	struct stack_effect effect = { .number = { code & 31, code >> 10 & 31 },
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

static struct stack_effect effect_of(uint32_t code)
{
	int32_t amount = (code >> 10 & 0xfff) << (code >> 22 & 1 ? 12 : 0);

	if ((code & 0xbf8003ff) == 0x910003ff) /* add or sub sp, sp, #n */
		return (struct stack_effect){ .move = code >> 30 & 1 ? -amount : amount };
	if ((code & 0xbf80001f) == 0x9100001f || (code & 0xff80001f) == 0x9200001f || /* and */
	    (code & 0xbfe0001f) == 0x8b20001f) /* add or sub of a register */
		return (struct stack_effect){ .loses_sp = true };
	return (code >> 5 & 31) == SP ? transfer_effect(code) : (struct stack_effect){};
}

static void note_slots(struct frame_layout *layout, struct stack_effect effect, int32_t sp)
{
	for (unsigned i = 0; i < effect.count; i++) {
		layout->saved |= KEPT_REGISTERS & UINT64_C(1) << effect.number[i];
		layout->saved_at[effect.number[i]] = sp + effect.offset + 8 * (int32_t)i;
	}
}

static size_t start_of_run(const struct code_window *window)
{
	size_t at = window->site;

	while (at >= 4 && !is_branch(instruction_at(window->code + at - 4)))
		at -= 4;
	return at;
}

static bool trace_prologue(const struct code_window *window, struct frame_layout *layout)
{
	int32_t sp = 0;

	*layout = (struct frame_layout){ .base = SP };
	for (size_t at = start_of_run(window); at < window->site; at += 4) {
		uint32_t code = instruction_at(window->code + at);
		struct stack_effect effect = effect_of(code);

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
		uint32_t code = instruction_at(window->code + at);
		struct stack_effect effect = effect_of(code);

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

/*
 * Before version 15, clang describes a frame only from the end of its prologue, and as if it had no
 * epilogue. Believing that would skip a caller, so the few instructions of either are followed.
 */
static bool trace_frame(const struct code_window *window, bool is_unbuilt,
			struct frame_layout *layout)
{
	return is_unbuilt ? trace_prologue(window, layout) : trace_epilogue(window, layout);
}

/* In a signal frame: the siginfo, the head of the ucontext, and the fault address come first. */
#define SAVED(n) (128 + 176 + 8 + 8 * (n))
#define FOUR(item, n) item(n), item((n) + 1), item((n) + 2), item((n) + 3)
#define ALL(item)                                                                                  \
	FOUR(item, 0), FOUR(item, 4), FOUR(item, 8), FOUR(item, 12), FOUR(item, 16),               \
		FOUR(item, 20), FOUR(item, 24), FOUR(item, 28), item(32)
#define SAME(n) (n)

const struct arch arch_aarch64 = {
	.machine = EM_AARCH64,
	.word = 8,
	.registers = 33,
	.sp = 31,
	.fp = 29,
	.pc = 32,
	.link = 30,
	.callee_saved = 0x7ff << 19,
	.address_mask = (UINT64_C(1) << 48) - 1,
	.perf_mask = (UINT64_C(1) << 33) - 1,
	.perf_order = (const uint8_t[]){ ALL(SAME) },
	.trampoline = {
		/* mov x8, #SYS_rt_sigreturn; svc #0 */
		.code = "\x68\x11\x80\xd2\x01\x00\x00\xd4",
		.size = 8,
		.call_at = 4,
		.saved_at = { ALL(SAVED) },
	},
	.call_before = call_before,
	.is_leaving = is_leaving,
	.flow = flow,
	.scan_entry = scan_entry,
	.trace_frame = trace_frame,
};
