/* Steps through a function on a fiber of each kind: fibers context|zero|stub|garbage */
#include <string.h>
#include <ucontext.h>
#include <unistd.h>

#include "../capture.h"

static _Alignas(16) char stack[1 << 17];

KEEP static void leaf(void)
{
	__asm__ volatile("nop");
}

KEEP static void body(void)
{
	STEPS_BEGIN();
	leaf();
	STEPS_END();
	exit(0);
}

/* As boost.context has one, for a fiber that returns. */
void finish(void);
__asm__(".text\nret\n.type finish, @function\nfinish: xor %edi, %edi\ncall _exit@plt\nhlt\n"
	".size finish, . - finish");

static void enter(uintptr_t return_address)
{
	uintptr_t *top = (uintptr_t *)(stack + sizeof(stack)) - 3;

	*top = return_address;
	__asm__ volatile("mov %0, %%rsp; jmp *%1" : : "r"(top), "r"(body) : "memory");
}

int main(int argc, char **argv)
{
	static ucontext_t fiber;

	if (argc < 2)
		return 2;
	if (strcmp(argv[1], "zero") == 0)
		enter(0);
	if (strcmp(argv[1], "stub") == 0)
		enter((uintptr_t)finish);
	if (strcmp(argv[1], "garbage") == 0)
		enter((uintptr_t)leaf);
	getcontext(&fiber);
	fiber.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) };
	makecontext(&fiber, body, 0);
	return setcontext(&fiber);
}
