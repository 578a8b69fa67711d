/* The agent's signal and the stack that it is taken on, and what keeps a program from noticing. */
#pragma once

#include <signal.h>

#include "base/util.h"

#define SIGNAL_BIT(signal) (UINT64_C(1) << ((signal)-1))
/* A stack that has room for our signal and a handler of the program's. */
#define ROOMY_STACK_SIZE (64 * KIB)
/* Each timer counts for RLIMIT_SIGPENDING, and a perf event that finds it reached raises SIGIO. */
#define FEWEST_PENDING_SIGNALS 1024

/* The kernel's struct sigaction. */
struct kernel_action {
	union {
		void (*handler)(int);
		void (*informed_handler)(int, siginfo_t *, void *);
	};
	unsigned long flags;
	void (*restorer)(void);
	uint64_t mask;
};

/* `frame_size` is the most that the kernel may put on a stack, or 0 if it does not say. */
void signals_start(size_t frame_size);
/* With `is_leaving`, gives the signal the action that a new program would inherit; else ours. */
void signals_cross_exec(bool is_leaving);
/* Stands in for rt_sigaction on our signal, whose other senders get that action. False if idle. */
bool signals_swap_action(const struct kernel_action *action, struct kernel_action *old);
/* Leaves the process to ptrace for good, and gives back what the agent holds. */
void signals_give_up(void);

/* Makes it the calling thread's signal stack, unless the program has one there. */
void signal_stack_adopt(stack_t stack);
/* sigaltstack(), as if ours were not there. */
long signal_stack_swap(const stack_t *stack, stack_t *old);
