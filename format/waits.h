/*
 * Why a thread was blocked: the lock or descriptor that it waited on, and who ended the wait. A
 * writer is given both with each sample, and states each distinct one once in a segment.
 */
#pragma once

#include "base/util.h"

struct frame;

/* Outermost frame first. */
struct stack_record {
	const struct frame *frames;
	size_t depth;
	uint64_t end; /* an enum stack_end */
};

enum waker_kind {
	WAKER_UNTOLD,
	WAKER_THREAD, /* woke it, with that stack */
	WAKER_HOLDER, /* held the lock, and had that stack at some moment of the wait */
	WAKER_CHILD,  /* a child process, by ending or by an exec */
	/* The rest are no thread of the trace. A stack, if there is one, is the kernel's. */
	WAKER_TIMER,
	WAKER_DISK,
	WAKER_NETWORK,
	WAKER_INTERRUPT, /* of any other kind, or a thread of the kernel's */
	WAKER_OUTSIDE,	 /* a process that was not recorded */
	WAKER_KIND_COUNT,
};

struct waker_record {
	uint64_t id, kind;
	uint64_t pid, tid; /* of the waiter's run; 0 if it is no thread */
	const char *comm;
	struct stack_record stack; /* may be empty */
	const char *function; /* what a reader made of it with the code at hand; or NULL or "" */
};

enum lock_kind {
	LOCK_UNTOLD,
	/* These two have an address, and a name only beside embedded symbols. */
	LOCK_FUTEX, /* a condition variable, a semaphore, or a lock of unknown form */
	LOCK_MUTEX, /* of pthreads */
	/* These have a name. */
	LOCK_FILE,
	LOCK_FILE_LOCK,
	LOCK_PIPE,
	LOCK_SOCKET,
	LOCK_DESCRIPTORS, /* several, or one of another kind */
	LOCK_CHILD,
	LOCK_KIND_COUNT,
};

struct lock_record {
	uint64_t id, kind;
	const char *name; /* whole and for people, as in "pipe 4711" */
	uint64_t address; /* in the waiter's process */
	/* The file in whose data it may lie, or 0, and its place among that file's addresses. */
	uint64_t object, file_address;
	struct stack_record stack; /* of the first wait that was seen on that address */
};

static inline bool waker_kind_is_thread(enum waker_kind kind)
{
	return kind >= WAKER_THREAD && kind <= WAKER_CHILD;
}

static inline bool lock_kind_has_address(enum lock_kind kind)
{
	return kind == LOCK_FUTEX || kind == LOCK_MUTEX;
}
