/* x86-64 and i386, which encode instructions alike: their lengths, and where control goes. */
#include <elf.h>

#include "dso/arch/x86.h"

#define OP_CALL 0xe8
#define OP_RET 0xc3
#define OP_INDIRECT 0xff
#define OP_POP 0x58 /* plus the register */
#define MODRM_CALL 2
#define MODRM_JUMP 4

#define MOST_PREFIXES 6

/*
 * What follows each opcode: nothing (.), an operand (m), an immediate of a byte (b), two (w), three
 * (e), the operand's size (z) or an address's (a), or an operand and then such an immediate (B, Z).
 * A prefix is p, and an escape to another table x.
 */
static const char one_byte[] = "mmmmbz..mmmmbz.xmmmmbz..mmmmbz..mmmmbzp.mmmmbzp.mmmmbzp.mmmmbzp."
			       "pppppppppppppppp..................xmppppzZbB....bbbbbbbbbbbbbbbb"
			       "BZBBmmmmmmmmmmmm................aaaa....bz......bbbbbbbbzzzzzzzz"
			       "BBw.xxBZe.w..b..mmmmbb..mmmmmmmmbbbbbbbbzz.b....p.pp..BZ......mm";
/* After 0x0f. */
static const char two_byte[] = "mmmm.........m.Bmmmmmmmmmmmmmmmmmmmm....mmmmmmmm........x.x....."
			       "mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmBBBBmmm.mmmmmmmm"
			       "zzzzzzzzzzzzzzzzmmmmmmmmmmmmmmmm...mBm.....mBmmmmmmmmmmmmmBmmmmm"
			       "mmBmBBBm........mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm";

_Static_assert(sizeof(one_byte) == 257 && sizeof(two_byte) == 257, "a letter for each opcode");

/* The length of an instruction that is one byte of opcode and a register or memory operand. */
static unsigned operand_length(uint8_t modrm, uint8_t sib)
{
	unsigned mod = modrm >> 6, base = modrm & 7, length = 2;

	if (mod == 3)
		return length;
	if (base == 4) {
		base = sib & 7;
		length++;
	}
	if (mod == 1)
		return length + 1;
	return mod == 2 || base == 5 ? length + 4 : length;
}

/* Moves past an escape or a vector prefix to the opcode proper, and gives its letter. */
static char escaped_form(const uint8_t **code)
{
	const uint8_t *at = *code;
	unsigned table = 1;

	if (at[0] == 0x0f) {
		table = at[1] == 0x38 ? 2 : at[1] == 0x3a ? 3 : 1;
		*code += table == 1 ? 1 : 2;
	} else if (at[0] == 0xc5) {
		*code += 2;
	} else {
		table = at[1] & 7;
		*code += at[0] == 0xc4 ? 3 : 4;
	}
	return table == 1 ? two_byte[**code] : table == 3 ? 'B' : 'm';
}

static unsigned immediate_length(char form, unsigned operand_size, unsigned word)
{
	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'z':
	case 'Z':
		return operand_size;
	case 'a':
		return word;
	default:
		return 0;
	}
}

struct x86_instruction x86_split(const uint8_t *code, unsigned word)
{
	struct x86_instruction out = { .start = code, .opcode = code };
	unsigned operand_size = 4;
	const uint8_t *at;
	char form;

	for (; one_byte[*out.opcode] == 'p' && out.opcode - code < MOST_PREFIXES; out.opcode++) {
		bool is_rex = *out.opcode >> 4 == 4;

		if (is_rex && word == 4) /* inc or dec */
			break;
		out.rex = is_rex ? *out.opcode & 15 : 0;
		operand_size = *out.opcode == 0x66 ? 2 : operand_size;
	}
	at = out.opcode;
	if (out.rex & REX_WIDE)
		operand_size = (*at & 0xf8) == 0xb8 ? 8 : 4;
	form = one_byte[*at];
	if ((*at & 0xfe) == 0xf6 && (at[1] & 0x30)) /* of this group, only test has an immediate */
		form = 'm';
	if (form == 'x')
		form = escaped_form(&at);
	out.length = at - code + immediate_length(form, operand_size, word);
	out.length += strchr("mBZ", form) ? operand_length(at[1], at[2]) : 1;
	return out;
}

static unsigned modrm_operation(uint8_t modrm)
{
	return modrm >> 3 & 7;
}

static enum call_kind call_before(const uint8_t *code, int64_t *target)
{
	const uint8_t *end = code + CODE_BEFORE;

	if (end[-5] == OP_CALL) {
		*target = x86_signed(end - 4, 4);
		/* i386 finds its pc by calling a pop. Anything else there starts a function. */
		return !*target && (*end & 0xf8) == OP_POP ? CALL_NONE : CALL_DIRECT;
	}
	for (unsigned length = 2; length < CODE_BEFORE; length++) {
		const uint8_t *at = end - length;

		if (at[0] == OP_INDIRECT && modrm_operation(at[1]) == MODRM_CALL &&
		    operand_length(at[1], length > 2 ? at[2] : 0) == length)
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

struct flow x86_flow(struct x86_instruction in)
{
	/* ret, int3, jmp, hlt */
	static const uint8_t ends[] = { 0xc2, OP_RET, 0xcc, 0xe9, 0xeb, 0xf4 };
	const uint8_t *code = in.opcode;
	bool is_short = (code[0] & 0xf0) == 0x70 || (code[0] & 0xfc) == 0xe0 || code[0] == 0xeb;
	struct flow flow = { .length = in.length };

	flow.goes_on = !memchr(ends, code[0], sizeof(ends)) &&
		       !(code[0] == OP_INDIRECT && modrm_operation(code[1]) == MODRM_JUMP) &&
		       !(code[0] == 0xcd && code[1] == 3) &&			   /* int $3 */
		       !(code[0] == 0x0f && (code[1] == 0x0b || code[1] == 0xb9)); /* ud2, ud1 */
	if (is_short || code[0] == OP_CALL || code[0] == 0xe9 ||
	    (code[0] == 0x0f && (code[1] & 0xf0) == 0x80)) {
		flow.kind = code[0] == OP_CALL ? FLOW_CALL : FLOW_JUMP;
		flow.target =
			in.length + x86_signed(code + (code[0] == 0x0f ? 2 : 1), is_short ? 1 : 4);
	}
	return flow;
}

static struct flow flow(const uint8_t *code, unsigned word)
{
	struct x86_instruction in = x86_split(code, word);
	struct flow flow = x86_flow(in);

	if (in.opcode[0] == OP_INDIRECT && in.opcode[1] >> 3 == (3 << 3 | MODRM_JUMP))
		flow.jumps_by = x86_dwarf_number(word, (in.opcode[1] & 7) | (in.rex & 1) << 3) + 1;
	return flow;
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
		.call_at = 7,
		.saved_at = { 144, 136, 152, 128, 112, 104, 120, 160, 40, 48, 56, 64, 72, 80, 88, 96, 168 },
	},
	.call_before = call_before,
	.is_leaving = is_leaving,
	.flow = flow,
	.find_thunk = x86_find_thunk,
	.scan_entry = x86_scan_entry,
	.trace = x86_trace,
	.frame_depth = x86_frame_depth,
	.moves_sp = x86_moves_sp,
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
	.flow = flow,
	.find_thunk = x86_find_thunk,
	.scan_entry = x86_scan_entry,
	.trace = x86_trace,
	.frame_depth = x86_frame_depth,
	.moves_sp = x86_moves_sp,
};
