/* The registers of a stopped thread: all that the tracer knows of an architecture. */
#pragma once

#include <sys/user.h>

#include "dso/unwind/state.h"

struct thread_registers {
#ifdef __x86_64__
	struct user_regs_struct raw;
#endif
	unsigned word;
};

/* A system call that a thread is entering or leaving. */
struct call {
	long number;
	uint64_t args[6];
	int64_t result;
};

bool registers_are_supported(void);
bool registers_read(pid_t tid, struct thread_registers *registers);
/* Sets all but the stack. The arch stays NULL for a program that cannot be unwound. */
void registers_to_machine(const struct thread_registers *registers, struct unwind_state *machine);

/* False outside a call, and on architectures whose kernel does not show it. */
bool registers_call(const struct thread_registers *registers, struct call *call);
/* These three resume from `registers`. This ends the call so, or has the kernel restart it. */
void registers_return(pid_t tid, struct thread_registers registers, int64_t result);
/* The same, and later stops will not find the thread in a call. */
void registers_leave(pid_t tid, struct thread_registers registers, int64_t result);
/* Goes back to the instruction that made the call, to make this one. */
void registers_repeat(pid_t tid, struct thread_registers registers, const struct call *call);
/* For a thread that is entering a call. */
void registers_set_first_argument(pid_t tid, struct thread_registers registers, uint64_t value);
/* Overwrites the start of a program that has yet to run, so that it calls execve with these. */
bool registers_execute(pid_t tid, struct thread_registers registers, uint64_t path,
		       uint64_t arguments, uint64_t environment);
