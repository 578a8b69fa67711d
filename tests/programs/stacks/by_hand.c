/* Samples each instruction of the functions of by_hand.S that are named, over a used stack. */
#define _GNU_SOURCE
#include <dlfcn.h>

#include "../capture.h"

extern char __executable_start[], _end[];
static void *escape_to[5];

KEEP void leaf(void)
{
	__asm__ volatile("");
}

KEEP void escape(void)
{
	STEPS_END();
	__builtin_longjmp(escape_to, 1);
}

/* It leaves return addresses that make a sound stack, which is not the true one. */
KEEP static void decoy(int levels)
{
	if (levels)
		decoy(levels - 1);
}

KEEP static void outer(void (*function)(void))
{
	STEPS_BEGIN();
	decoy(12);
	function();
	STEPS_END();
}

KEEP int main(int argc, char **argv)
{
	capture_steps.start = (uintptr_t)__executable_start;
	capture_steps.end = (uintptr_t)_end;
	for (volatile int i = 1; i < argc; i++)
		if (!__builtin_setjmp(escape_to))
			outer(dlsym(RTLD_DEFAULT, argv[i]));
	return 0;
}
