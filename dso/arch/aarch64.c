#include <elf.h>

#include "base/cursor.h"
#include "dso/arch/aarch64_frame.h"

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

static struct flow flow(const uint8_t *code)
{
	uint32_t instruction = instruction_at(code);
	struct flow flow = { .length = 4,
			     .goes_on = !may_end_function(instruction),
			     .target = branch_distance(instruction) };

	if ((instruction & 0x7c000000) == 0x14000000) { /* b, bl */
		flow.kind = flow.goes_on ? FLOW_CALL : FLOW_JUMP;
		flow.target = sign_extend(instruction, 26) * 4;
	} else if (flow.target) {
		flow.kind = FLOW_JUMP;
	}
	return flow;
}

/* A function starts after one that has ended, unless a conditional branch leads there. */
static struct survey survey(const struct code_window *window)
{
	bool is_label[SURVEY_BEFORE / 4 + 1] = {};
	struct survey found = { .from_entry = window->site };
	int64_t target;

	for (size_t at = 0; at < window->size; at += 4) {
		int64_t distance = branch_distance(instruction_at(window->code + at));

		if (distance && at + distance <= window->site)
			is_label[(at + distance) / 4] = true;
	}
	for (size_t at = 0; at + 4 <= window->site; at += 4) {
		uint32_t instruction = instruction_at(window->code + at);
		uint16_t left = window->site - at - 4;

		if (may_end_function(instruction) && !is_label[at / 4 + 1])
			found = (struct survey){ .from_entry = left, .is_bare = true };
		else if (instruction == 0xd503201f && found.from_entry == left + 4) /* nop */
			found.from_entry = left;
		else if ((instruction & 0xffc003ff) == 0x910003fd) /* add x29, sp, #n */
			found.from_record = left + 4;
		else if (classify_call(instruction, &target) != CALL_NONE)
			found.is_bare = false;
	}
	return found;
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
		.saved_at = { ALL(SAVED) },
	},
	.call_before = call_before,
	.is_leaving = is_leaving,
	.flow = flow,
	.survey = survey,
	.trace_frame = aarch64_trace_frame,
};
