/*
 * A retpoline jumps by calling ahead, overwriting the return address and returning. So the word on
 * top of its stack is no caller, and the CFI that compilers write for it is absent or wrong.
 */
#include "dso/arch/x86.h"

#define ANY '?'
#define CALL "\xe8????"
#define JUMP "\xe9????"
/* Where speculation is caught: pause; lfence; jmp back. */
#define TRAP "\xf3\x90\x0f\xae\xe8\xeb\xf9"
#define GCC_HEAD "\xe8\x07???" TRAP
#define STORE_64 "?\x89?\x24" /* mov %reg, (%rsp) */
#define STORE_32 "\x89?\x24"
#define RET "\xc3"
#define LOAD_R11 "\x4c\x8b\x1d????"

struct retpoline {
	const char *code;
	/* For each byte that starts an instruction, how many words the sequence has pushed. */
	const char *pushed;
	bool may_be_inline; /* else it stands alone, with no frame around it */
};

/* The first that fits counts. */
static const struct retpoline forms_64[] = {
	/* gcc's thunk-inline for a call: the function jumps over the thunk, then calls it. */
	{ .code = "\xeb\x11" GCC_HEAD STORE_64 RET CALL,
	  .pushed = "  1           2   2",
	  .may_be_inline = true },
	/* gcc's for a jump and for a return, inline or not. */
	{ .code = GCC_HEAD STORE_64 RET, .pushed = "0           1   1", .may_be_inline = true },
	{ .code = GCC_HEAD "\x48\x8d\x64\x24\x08" RET, .pushed = "0           1    0" },
	/* clang's, which pads the trap. That of lld's PLT is the same. */
	{ .code = CALL TRAP "????" STORE_64 RET, .pushed = "0               1   1" },
	/* Go's, whose trap has no lfence. */
	{ .code = CALL "\xf3\x90\xeb\xfc" STORE_64 RET, .pushed = "0        1   1" },
	/* lld's PLT: the stubs, and the thunk where binding is lazy. */
	{ .code = LOAD_R11 CALL JUMP "\x68", .pushed = "0      0" },
	{ .code = LOAD_R11 JUMP "\xcc", .pushed = "0      0" },
	{ .code = "\xcc" STORE_64 RET, .pushed = " 1   1" },
	{},
};

/* The same for i386, in the same order. */
static const struct retpoline forms_32[] = {
	{ .code = "\xeb\x10" GCC_HEAD STORE_32 RET CALL,
	  .pushed = "  1           2  2",
	  .may_be_inline = true },
	{ .code = GCC_HEAD STORE_32 RET, .pushed = "0           1  1", .may_be_inline = true },
	{ .code = GCC_HEAD "\x8d\x64\x24\x04" RET, .pushed = "0           1   0" },
	{ .code = CALL TRAP "????" STORE_32 RET, .pushed = "0               1  1" },
	{ .code = "\x50\x8b\x83????" CALL JUMP "\x68", .pushed = "01     1" },
	{ .code = "\x50\xa1????" CALL JUMP "\x68", .pushed = "01    1" },
	{ .code = "\x89\x0c\x24\x8b\x4c\x24\x04\x89\x44\x24\x04\x89\xc8\x59" RET,
	  .pushed = "2  2   2   2 21" },
	{},
};

static bool fits(const char *pattern, const uint8_t *code)
{
	for (; *pattern; pattern++, code++)
		if (*pattern != ANY && (uint8_t)*pattern != *code)
			return false;
	return true;
}

bool x86_find_thunk(const uint8_t *site, unsigned word, struct thunk *out)
{
	for (const struct retpoline *form = word == 8 ? forms_64 : forms_32; form->code; form++) {
		for (unsigned at = 0; form->pushed[at]; at++) {
			if (form->pushed[at] == ' ' || !fits(form->code, site - at))
				continue;
			*out = (struct thunk){ .from_start = at,
					       .pushed = (form->pushed[at] - '0') * word,
					       .is_frameless = !form->may_be_inline };
			return true;
		}
	}
	return false;
}
