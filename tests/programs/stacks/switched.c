/* Samples each instruction of a switch to a fiber and back, by the switcher that is named. */
#include <string.h>

#include "../capture.h"

#define FUNCTION(name, code)                                                                       \
	".type " name ", @function\n" name ":\n" BEGIN code END "\n.size " name ", . - " name "\n"
#if CFI
#define BEGIN ".cfi_startproc\n"
#define END "\n.cfi_endproc"
#else
#define BEGIN ""
#define END ""
#endif
#define WORDS 8192

/* Each keeps two registers and then its return address on the stack. */
void by_return(void **from, void *to), by_jump(void **from, void *to);
__asm__(".text\nret\n" FUNCTION(
	"by_return",
	"push %rbp\npush %rbx\nmov %rsp, (%rdi)\nmov %rsi, %rsp\npop %rbx\npop %rbp\nret")
		FUNCTION(
			"by_jump",
			"lea -16(%rsp), %rsp\nmov %rbx, (%rsp)\nmov %rbp, 8(%rsp)\nmov %rsp, %rax\nmov %rax, (%rdi)\nmov %rsi, %rsp\n"
			"mov 16(%rsp), %r8\nmov (%rsp), %rbx\nmov 8(%rsp), %rbp\nlea 24(%rsp), %rsp\njmp *%r8"));

static void *saved[2];
static int jumps;

KEEP static void yield(int from)
{
	if (jumps)
		by_jump(&saved[from], saved[!from]);
	else
		by_return(&saved[from], saved[!from]);
}

KEEP static void fiber(void)
{
	for (;;)
		yield(1);
}

KEEP int main(int argc, char **argv)
{
	void **stack = calloc(WORDS, sizeof(*stack));

	jumps = !strcmp(argv[argc - 1], "by_jump");
	saved[1] = stack + WORDS - 4;
	stack[WORDS - 2] = fiber;
	yield(0);
	STEPS_BEGIN();
	yield(0);
	STEPS_END();
	return 0;
}
