#include "agent/preload/holdings.h"

#include <sys/mman.h>

#include "agent/memory.h"
#include "agent/system.h"

#define GUARD_SIZE (4 * KIB)
/* The program's handlers run on it too, if they ask for a stack and it has set none. */
#define STACK_SIZE MIB
/* No thread can take another's signal stack out of use. Linux lets it grow back; gVisor not. */
#define KEPT_SIZE (32 * KIB)
#define LISTED 1024

/* Addresses, and ids plus 1. A place is free if it is 0, and what finds none is not given back. */
static uint64_t stacks[LISTED], timers[LISTED];

static void replace(uint64_t list[LISTED], uint64_t old, uint64_t new)
{
	for (size_t i = 0; i < LISTED; i++)
		if (__atomic_load_n(&list[i], __ATOMIC_RELAXED) == old &&
		    __sync_bool_compare_and_swap(&list[i], old, new))
			return;
}

/* What grows down does not count for RLIMIT_DATA. */
stack_t signal_stack_new(void)
{
	int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_STACK;
	long guard = sys(mmap, NULL, GUARD_SIZE + STACK_SIZE, PROT_NONE, flags, -1, 0);

	if (guard < 0)
		return (stack_t){};
	if (sys(mmap, guard + GUARD_SIZE, STACK_SIZE, PROT_READ | PROT_WRITE,
		flags | MAP_FIXED | MAP_GROWSDOWN, -1, 0) < 0) {
		sys(munmap, guard, GUARD_SIZE + STACK_SIZE);
		return (stack_t){};
	}
	replace(stacks, 0, guard + GUARD_SIZE);
	return (stack_t){ .ss_sp = pointer_to(guard + GUARD_SIZE), .ss_size = STACK_SIZE };
}

void signal_stack_free(stack_t stack)
{
	stack_t now = {};

	sys(sigaltstack, NULL, &now);
	if (now.ss_sp == stack.ss_sp && sys(sigaltstack, &(stack_t){ .ss_flags = SS_DISABLE }) != 0)
		return;
	replace(stacks, (uintptr_t)stack.ss_sp, 0);
	sys(munmap, (char *)stack.ss_sp - GUARD_SIZE, GUARD_SIZE + STACK_SIZE);
}

int thread_timer_new(uint32_t tid)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD_ID, .sigev_signo = AGENT_SIGNAL };
	int timer = 0;
	long result;

	event._sigev_un._tid = (pid_t)tid;
	result = sys(timer_create, CLOCK_THREAD_CPUTIME_ID, &event, &timer);
	if (result < 0)
		return (int)result;
	replace(timers, 0, timer + UINT64_C(1));
	return timer;
}

void thread_timer_free(int timer)
{
	replace(timers, timer + UINT64_C(1), 0);
	sys(timer_delete, timer);
}

void holdings_after_fork(void)
{
	for (size_t i = 0; i < LISTED; i++)
		if (timers[i])
			timers[i] = 0;
}

void holdings_release(bool can_stacks_grow)
{
	for (size_t i = 0; i < LISTED; i++) {
		if (timers[i])
			sys(timer_delete, timers[i] - 1);
		if (stacks[i] && can_stacks_grow)
			sys(munmap, stacks[i], STACK_SIZE - KEPT_SIZE);
	}
}
