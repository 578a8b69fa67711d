/*
 * Steps through hand-written x86-64 functions of each kind of frame. They have no CFI, or with
 * -DMARKED the empty one that is wrong after the first push, or with -DMISCOUNTED one that misses
 * a push. Return addresses of calls that are over lie all around their frames.
 */
#include "../capture.h"

#if defined(MARKED) || defined(MISCOUNTED)
#define BEGIN ".cfi_startproc\n"
#define END ".cfi_endproc\n"
#else
#define BEGIN
#define END
#endif
#ifdef MISCOUNTED
#define MOVED(bytes) ".cfi_adjust_cfa_offset " #bytes "\n"
#else
#define MOVED(bytes)
#endif

#define FUNCTION(name, code)                                                                       \
	void name(long);                                                                           \
	__asm__(".text\n.p2align 4\n.type " #name ", @function\n" #name ":\n" BEGIN code "\n" END  \
		".size " #name ", . - " #name "\n")

/* clang-format off */
/* It puts the frame pointer to other use. */
FUNCTION(pushing,
	 "push %rbx\n" MOVED(8) "push %rbp\n sub $40, %rsp\n" MOVED(40)
	 "mov $3, %ebp\n 1: dec %rbp\n jnz 1b\n call leaf\n"
	 "add $40, %rsp\n" MOVED(-40) "pop %rbp\n pop %rbx\n" MOVED(-8) "ret");

FUNCTION(aligned_by_register,
	 "push %rbx\n mov %rsp, %rbx\n sub $100, %rsp\n and $-256, %rsp\n call leaf\n"
	 "mov %rbx, %rsp\n pop %rbx\n ret");

FUNCTION(aligned_by_slot,
	 "mov %rsp, %rax\n and $-64, %rsp\n sub $64, %rsp\n mov %rax, 32(%rsp)\n call leaf\n"
	 "mov 32(%rsp), %rsp\n ret");

FUNCTION(switching,
	 "push %r12\n push %r13\n push %r14\n lea 1f(%rip), %rax\n add %rdi, %rax\n jmp *%rax\n"
	 "1: call leaf\n pop %r14\n pop %r13\n pop %r12\n ret");

FUNCTION(jumping,
	 "push %r15\n sub $16, %rsp\n call leaf\n add $16, %rsp\n pop %r15\n jmp leaf");
/* clang-format on */

KEEP void leaf(void)
{
	__asm__ volatile("nop");
}

KEEP static void bystander(int depth)
{
	if (depth)
		bystander(depth - 1);
	__asm__ volatile("");
}

#define PLAY(function)                                                                             \
	do {                                                                                       \
		function(0);                                                                       \
		bystander(100);                                                                    \
		STEPS_BEGIN();                                                                     \
		function(0);                                                                       \
		STEPS_END();                                                                       \
	} while (0)

KEEP static void caller(void)
{
	PLAY(pushing);
	PLAY(aligned_by_register);
	PLAY(aligned_by_slot);
	PLAY(switching);
	PLAY(jumping);
}

int main(void)
{
	caller();
	return 0;
}
