#include "dso/symbolize/plt_stub.h"

#include "dso/elf/bytes.h"

static bool skip(struct cursor *in, const char *bytes)
{
	size_t size = strlen(bytes);

	if (in->left < size || memcmp(in->at, bytes, size) != 0)
		return false;
	cursor_take(in, size);
	return true;
}

static struct plt_stub decode_x86_at(bool is_64, struct cursor code, uint64_t base, uint64_t offset)
{
	struct plt_stub stub = { .start = base + offset };
	struct cursor in = cursor_from(code, offset);
	bool has_endbr = skip(&in, is_64 ? "\xf3\x0f\x1e\xfa" : "\xf3\x0f\x1e\xfb");

	/* mold passes the relocation in a register: mov $N, %r11d or %ecx. */
	if (skip(&in, is_64 ? "\x41\xbb" : "\xb9"))
		cursor_u32(&in);
	skip(&in, "\xf2"); /* bnd */
	/* lld's retpoline stubs load the slot: into %r11, or into %eax once that is pushed. */
	if (skip(&in, "\xff\x25") || skip(&in, is_64 ? "\x4c\x8b\x1d" : "\x50\xa1")) {
		stub.kind = STUB_SLOT;
		stub.value = cursor_u32(&in);
		if (is_64)
			stub.value = base + (code.left - in.left) + sign_extend(stub.value, 32);
	} else if (!is_64 && (skip(&in, "\xff\xa3") || skip(&in, "\x50\x8b\x83"))) {
		stub.kind = STUB_GOT_SLOT;
		stub.value = cursor_u32(&in);
	} else if (has_endbr && skip(&in, "\x68")) {
		stub.kind = STUB_LAZY;
		stub.value = cursor_u32(&in);
	}
	return in.overran ? (struct plt_stub){} : stub;
}

/* Stubs take 8 or 16 bytes, and the second half of a long one never reads as a short one. */
static struct plt_stub decode_x86(bool is_64, struct cursor code, uint64_t base, uint64_t offset)
{
	struct plt_stub stub = decode_x86_at(is_64, code, base, offset - offset % 8);

	return stub.kind ? stub : decode_x86_at(is_64, code, base, offset - offset % 16);
}

#define A64_BTI_C 0xd503245f
#define A64_BR_X17 0xd61f0220
#define A64_LONGEST_STUB 6

static uint32_t a64_instruction(struct cursor code, uint64_t index)
{
	return cursor_item(&code, index, sizeof(uint32_t));
}

static bool a64_is_adrp_x16(uint32_t instruction)
{
	return (instruction & 0x9f00001f) == 0x90000010;
}

/* [bti c;] adrp x16, PAGE; ldr x17, [x16, OFFSET]; add x16, x16, OFFSET; [autia1716;] br x17 */
static struct plt_stub decode_a64(struct cursor code, uint64_t base, uint64_t offset)
{
	uint64_t at = offset / 4, first = at - MIN(at, A64_LONGEST_STUB), page;
	uint32_t adrp, ldr;

	at += a64_instruction(code, at) == A64_BTI_C;
	while (!a64_is_adrp_x16(adrp = a64_instruction(code, at)))
		if (at == first || a64_instruction(code, --at) == A64_BR_X17)
			return (struct plt_stub){};
	ldr = a64_instruction(code, at + 1);
	if ((ldr & 0xffc003ff) != 0xf9400211)
		return (struct plt_stub){};
	page = ((base + 4 * at) >> 12) + sign_extend((adrp >> 5) << 2 | ((adrp >> 29) & 3), 21);
	at -= at && a64_instruction(code, at - 1) == A64_BTI_C;
	return (struct plt_stub){ .kind = STUB_SLOT,
				  .value = (page << 12) + 8 * (uint64_t)((ldr >> 10) & 0xfff),
				  .start = base + 4 * at };
}

struct plt_stub plt_stub_decode(unsigned machine, struct cursor code, uint64_t base,
				uint64_t address)
{
	switch (machine) {
	case EM_X86_64:
	case EM_386:
		return decode_x86(machine == EM_X86_64, code, base, address - base);
	case EM_AARCH64:
		return decode_a64(code, base, address - base);
	default:
		return (struct plt_stub){};
	}
}
