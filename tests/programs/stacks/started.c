/* Samples a fiber for each way to start one that is named, at every instruction of its work. */
#include <string.h>
#include <ucontext.h>

#include "../capture.h"

#ifdef __x86_64__
#define R(name) "%r" #name
#else
#define R(name) "%e" #name
#endif
#define FUNCTION(name, code)                                                                       \
	".type " name ", @function\n" name ":\n" code "\n.size " name ", . - " name "\n"
#define WORDS 8192

void trap(void), leave(void), caller(void);
__asm__(".text\nret\n" FUNCTION("trap", "ud2")
		FUNCTION("caller", "pop " R(bx) "\npop " R(ax) "\ncall *" R(bx) "\nud2")
			FUNCTION("leave", "xor %edi, %edi\ncall finish\nhlt"));

extern char __executable_start[], _end[];
static void *home[5];
static volatile int sink;

KEEP static void go_home(void)
{
	__builtin_longjmp(home, 1);
}

KEEP __attribute__((noreturn, used)) void finish(void)
{
	go_home();
	__builtin_trap();
}

KEEP static void leaf(void)
{
	sink++;
}

static void (*volatile pointer)(void) = leaf;

KEEP static void work(void)
{
	STEPS_BEGIN();
	leaf();
	pointer();
	STEPS_END();
}

KEEP static void returns(void)
{
	work();
	if (sink)
		finish();
}

KEEP static void stays(void)
{
	work();
	finish();
}

/* The two words are what it finds on its stack. */
KEEP static void start(void **top, void *function, void *first, void *second)
{
	top[-1] = first;
	top[0] = second;
	__asm__ volatile("mov %0, %" R(sp) "\nxor %%ebp, %%ebp\njmp *%1"
			 :
			 : "a"(top - 1), "c"(function)
			 : "memory");
}

KEEP static void run(const char *how, void (*function)(void))
{
	void **stack = calloc(WORDS, sizeof(*stack)), **top = stack + WORDS - 8;
	static ucontext_t context;

	if (!strcmp(how, "zero"))
		start(top, function, NULL, NULL);
	if (!strcmp(how, "trap"))
		start(top, function, trap, NULL);
	if (!strcmp(how, "leave"))
		start(top, function, leave, NULL);
	if (!strcmp(how, "finish"))
		start(top, function, finish, NULL);
	if (!strcmp(how, "caller"))
		start(top, caller, function, NULL);
	getcontext(&context);
	context.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = WORDS * sizeof(*stack) };
	makecontext(&context, function, 0);
	setcontext(&context);
}

KEEP int main(int argc, char **argv)
{
	capture_steps.start = (uintptr_t)__executable_start;
	capture_steps.end = (uintptr_t)_end;
	for (volatile int i = 2; i < 2 * argc; i++)
		if (!__builtin_setjmp(home))
			run(argv[i / 2], i % 2 ? stays : returns);
	return 0;
}
