/* Makes indirect calls on x86, and samples each of its own instructions meanwhile. */
#include <unistd.h>

#include "../capture.h"

extern char __executable_start[], _end[];
static volatile long sink;

KEEP long target(long value)
{
	return value + sink;
}

static long (*volatile pointer)(long) = target;

/* It leaves by a jump. */
__attribute__((noinline)) long jumper(long value)
{
	return pointer(value + 1);
}

KEEP long library(void)
{
	return getppid() + sink;
}

#ifdef PUSHED_TARGET
/* It jumps by returning, which its CFI does not show. The byte before `pushed` never runs. */
#define FUNCTION(name, code)                                                                       \
	".type " name ", @function\n" name ": .cfi_startproc\n" code "\n.cfi_endproc\n.size " name \
	", . - " name "\n"
void pusher(void);
__asm__(".text\n" FUNCTION("pusher", "push $pushed\nret") FUNCTION("bystander", "ret")
		FUNCTION("pushed", "ret"));
#else
#define pusher()
#endif

/* It has a frame of some size, two ways out, and calls after a retpoline. */
KEEP long outer(long value)
{
	volatile long room[12];

	room[0] = pointer(value);
	if (room[0] == sink + 1)
		return 0;
	room[1] = jumper(value);
	room[2] = pointer(room[1]);
	pusher();
	return library() + value;
}

int main(void)
{
	capture_steps.start = (uintptr_t)__executable_start;
	capture_steps.end = (uintptr_t)_end;
	outer(2); /* so that the PLT is bound */
	STEPS_BEGIN();
	outer(sink + 1);
	outer(sink + 2);
	STEPS_END();
	return 0;
}
