/* x86-64 and i386, which encode calls and jumps alike. */
#include <elf.h>

#include "base/cursor.h"
#include "dso/arch/x86.h"

#define OP_CALL 0xe8
#define OP_RET 0xc3
#define OP_INDIRECT 0xff
#define OP_POP 0x58 /* plus the register */
#define MODRM_CALL 2
#define MODRM_JUMP 4

static unsigned modrm_operation(uint8_t modrm)
{
	return modrm >> 3 & 7;
}

static enum call_kind call_before(const uint8_t *code, int64_t *target)
{
	const uint8_t *end = code + CODE_BEFORE;

	if (end[-5] == OP_CALL) {
		struct cursor operand = cursor_over(end - 4, 4);

		*target = sign_extend(cursor_little_endian(&operand, 4), 32);
		/* i386 finds its pc by calling a pop. Anything else there starts a function. */
		return !*target && (*end & 0xf8) == OP_POP ? CALL_NONE : CALL_DIRECT;
	}
	for (unsigned length = 2; length < CODE_BEFORE; length++) {
		const uint8_t *at = end - length;

		if (at[0] == OP_INDIRECT && modrm_operation(at[1]) == MODRM_CALL &&
		    x86_operand_length(at[1], length > 2 ? at[2] : 0) == length)
			return CALL_INDIRECT;
	}
	return CALL_NONE;
}

/* A return, or a PLT stub as any linker writes it. */
static bool is_leaving(const uint8_t *code)
{
	if (memcmp(code, "\xf3\x0f\x1e", 3) == 0) /* endbr */
		code += 4;
	if (memcmp(code, "\x41\xbb", 2) == 0) /* mold's mov $index, %r11d */
		code += 6;
	if (code[0] == 0x8b && (code[1] & 0xc7) == 4 &&
	    code[2] == 0x24) /* i386's thunk for the pc */
		code += 3;
	if (code[0] == 0xf2) /* bnd */
		code++;
	/* Through the GOT only: any other indirect jump may be a switch. */
	return code[0] == OP_RET ||
	       (code[0] == OP_INDIRECT && (code[1] == 0x25 || code[1] == 0xa3));
}

static struct flow flow(const uint8_t *start, unsigned word)
{
	static const uint8_t ends[] = {
		0xc2, OP_RET, 0xcc, 0xe9, 0xeb, 0xf4
	}; /* ret, int3, jmp, hlt */
	struct x86_instruction in = x86_split(start, word);
	const uint8_t *code = in.opcode;
	bool is_short = (code[0] & 0xf0) == 0x70 || (code[0] & 0xfc) == 0xe0 || code[0] == 0xeb;
	struct flow flow = { .length = in.length };

	flow.goes_on = !memchr(ends, code[0], sizeof(ends)) &&
		       !(code[0] == OP_INDIRECT && modrm_operation(code[1]) == MODRM_JUMP) &&
		       !(code[0] == 0x0f && code[1] == 0x0b); /* ud2 */
	if (is_short || code[0] == OP_CALL || code[0] == 0xe9 ||
	    (code[0] == 0x0f && (code[1] & 0xf0) == 0x80)) {
		size_t size = is_short ? 1 : 4;
		struct cursor operand = cursor_over(code + (code[0] == 0x0f ? 2 : 1), size);

		flow.kind = code[0] == OP_CALL ? FLOW_CALL : FLOW_JUMP;
		flow.target =
			in.length + sign_extend(cursor_little_endian(&operand, size), 8 * size);
	}
	return flow;
}

static struct flow flow_64(const uint8_t *code)
{
	return flow(code, 8);
}

static struct flow flow_32(const uint8_t *code)
{
	return flow(code, 4);
}

static struct survey survey_64(const struct code_window *window)
{
	return x86_survey(window, 8);
}

static struct survey survey_32(const struct code_window *window)
{
	return x86_survey(window, 4);
}

/* The kernel's order is ax bx cx dx si di bp sp ip, then r8 to r15. */
const struct arch arch_x86_64 = {
	.machine = EM_X86_64,
	.word = 8,
	.registers = 17,
	.sp = 7,
	.fp = 6,
	.pc = 16,
	.callee_saved = 1 << 3 | 1 << 6 | 0xf << 12,
	.address_mask = UINT64_MAX,
	.perf_mask = 0xff01ff,
	.perf_order = (const uint8_t[]){ 0, 3, 2, 1, 4, 5, 6, 7, 16, 8, 9, 10, 11, 12, 13, 14, 15 },
	.trampoline = {
		/* mov $SYS_rt_sigreturn, %rax; syscall */
		.code = "\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05",
		.size = 9,
		.saved_at = { 144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168 },
	},
	.call_before = call_before,
	.is_leaving = is_leaving,
	.flow = flow_64,
	.find_thunk = x86_find_thunk,
	.survey = survey_64,
	.analyze_prologue = x86_64_analyze_prologue,
	.frame_depth = x86_64_frame_depth,
};

const struct arch arch_i386 = {
	.machine = EM_386,
	.word = 4,
	.registers = 9,
	.sp = 4,
	.fp = 5,
	.pc = 8,
	.callee_saved = 1 << 3 | 7 << 5,
	.address_mask = UINT32_MAX,
	.perf_mask = 0x1ff,
	.perf_order = (const uint8_t[]){ 0, 3, 1, 2, 6, 7, 5, 4, 8 },
	.trampoline = {
		/* pop %eax; mov $SYS_sigreturn, %eax; int $0x80 */
		.code = "\x58\xb8\x77\x00\x00\x00\xcd\x80",
		.size = 8,
		.saved_at = { 48, 44, 40, 36, 32, 28, 24, 20, 60 },
	},
	.call_before = call_before,
	.is_leaving = is_leaving,
	.flow = flow_32,
	.find_thunk = x86_find_thunk,
	.survey = survey_32,
};
