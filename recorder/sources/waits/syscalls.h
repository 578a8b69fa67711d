/* The system calls of x86-64, i386 and aarch64, by what a thread waits for in them. */
#pragma once

#include "base/range.h"
#include "recorder/process/target.h"

#define CALL_ARGUMENTS 6
#define NARROW_SOCKETCALL 102

struct blocked_call {
	struct task task;
	long number; /* negative outside a call, as in a page fault */
	uint64_t arguments[CALL_ARGUMENTS];
	bool is_32_bit;
	/*
	 * When the wait began and ended, if it is over. Its memory and descriptors may have changed
	 * since, so only what is sure to have held then is told. Else both are 0.
	 */
	struct range over;
};

enum wait_form {
	WAITS_UNKNOWN,
	WAITS_IN_FUTEX,
	WAITS_IN_SLEEP,
	WAITS_IN_SYNC,
	WAITS_IN_WAITPID,
	WAITS_IN_WAITID,
	WAITS_FOR_SIGNAL,
	WAITS_IN_VFORK,
	WAITS_IN_CLONE,
	WAITS_IN_CLONE3,
	WAITS_ON_DESCRIPTOR,	   /* the first argument */
	WAITS_ON_FIRST_AND_SECOND, /* two descriptors */
	WAITS_ON_FIRST_AND_THIRD,
	WAITS_IN_POLL,
	WAITS_IN_PPOLL,
	WAITS_IN_SELECT,
	WAITS_IN_EPOLL,
	WAITS_IN_FLOCK,
	WAITS_IN_FCNTL,
	WAITS_IN_OPEN,
	WAITS_IN_OPENAT,
};

enum wait_form syscall_wait_form(const struct blocked_call *call);
/*
 * On i386, libc makes all calls on sockets through one, with their arguments in memory. This gives
 * the call that it stands for, or leaves all as it is.
 */
void syscall_unpack_socketcall(pid_t tid, long *number, uint64_t arguments[CALL_ARGUMENTS]);

static inline bool call_is_over(const struct blocked_call *call)
{
	return call->over.end;
}
