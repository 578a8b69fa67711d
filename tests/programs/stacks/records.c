/* Two functions beyond a small copy of the stack, whose CFI counts from the stack pointer. */
#include "spin.h"

#define FUNCTION(name, first, second)                                                              \
	".p2align 4\n.type " name ", @function\n" name ": .cfi_startproc\n"                        \
	"push %rbp\n.cfi_def_cfa_offset 16\n.cfi_offset %rbp, -16\n" first                         \
	"sub $16, %rsp\n.cfi_def_cfa_offset 32\n" second "call roomy\n"                            \
	"add $16, %rsp\n.cfi_def_cfa_offset 16\npop %rbp\n.cfi_def_cfa_offset 8\nret\n"            \
	".cfi_endproc\n.size " name ", . - " name "\n"

/* The second has its frame pointer at a local array, with a return address in it. */
void keeps(void), points(void);
__asm__(".text\nret\n" FUNCTION("keeps", "mov %rsp, %rbp\n", "")
		FUNCTION("points", "", "mov %rsp, %rbp\nmov 24(%rsp), %rax\nmov %rax, 8(%rsp)\n"));

KEEP __attribute__((used)) void roomy(void)
{
	volatile char room[4096] = {};

	SPIN(50);
	room[0]++;
}

KEEP int main(void)
{
	keeps();
	points();
	return 0;
}
