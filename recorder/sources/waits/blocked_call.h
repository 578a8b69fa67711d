/* What a thread waits on, from the system call that it is blocked in. */
#pragma once

#include "recorder/core/cause.h"
#include "recorder/sources/waits/syscalls.h"

/* Remembers descriptors and their names. NULL when out of memory. */
struct call_reader *call_reader_new(void);
void call_reader_free(struct call_reader *reader);
/* After an exit or an exec. */
void call_reader_forget(struct call_reader *reader, uint32_t pid);

/*
 * Gives the lock, and the waker as far as the call shows it: the holder of a mutex or of a file's
 * lock, the thread that is joined, the timer of a sleep, the disk of a file, the network of a
 * socket to another host. A wait for any child has WAKER_CHILD and no pid. So has one for any
 * signal, but no lock: that holds only if a child then ends. What cannot be read stays untold.
 */
void call_reader_explain(struct call_reader *reader, const struct blocked_call *call,
			 struct wait_cause *cause);

/* Whether a later look at the same wait could find a holder, or another one. */
static inline bool wait_may_have_holder(const struct wait_lock *lock,
					const struct wait_waker *waker)
{
	return waker->kind == WAKER_HOLDER || lock->kind == LOCK_MUTEX || lock->kind == LOCK_PIPE ||
	       lock->kind == LOCK_FILE_LOCK;
}
