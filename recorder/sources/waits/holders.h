/*
 * Finds the thread that a waiter depends on: from a tid that the waiter knows, or by what the
 * processes of its family have open. A pid of 0 means that there is none, or no telling which.
 */
#pragma once

#include "recorder/core/cause.h"
#include "recorder/process/outer_ids.h"
#include "recorder/sources/waits/allowance.h"
#include "recorder/sources/waits/syscalls.h"

/* A zeroed one is ready. */
struct holder_finder {
	struct map namespaces; /* by pid */
	struct map sharers;    /* by two pids, and an address in the first that both map */
	struct outer_ids ids;
	struct time_allowance for_ids, for_families;
};

void holder_finder_forget(struct holder_finder *finder, uint32_t pid);
void holder_finder_clear(struct holder_finder *finder);

/* Our pid for one that the waiter names, or 0. */
uint32_t holder_outer_pid(struct holder_finder *finder, struct task waiter, uint32_t inner);
/* The live thread that the waiter knows by that tid, if it has the memory of the futex too. */
struct task holder_of_memory(struct holder_finder *finder, const struct blocked_call *call,
			     uint32_t inner, bool is_shared);

/* What the holder has open. */
struct wanted_file {
	const char *link; /* as /proc shows it */
	uint32_t fd;	  /* the waiter's */
	mode_t access;	  /* S_IRUSR or S_IWUSR */
	/* The waiter asks for such a lock, and the holder has one that is in its way. */
	enum {
		WANTS_NO_LOCK,
		WANTS_FLOCK,
		WANTS_RECORD_LOCK
	} lock;
	bool is_exclusive;
	struct range bytes;
};

/* The last answer, which is good for a short while. */
struct file_holder {
	struct task task; /* a process of several threads has a pid and no tid */
	char comm[COMM_SIZE];
	uint32_t fd;
	uint64_t found_at;
	unsigned repeats; /* of that answer; each doubles that while */
};

/* Brings `holder` up to date. */
void holder_of_file(struct holder_finder *finder, struct task waiter,
		    const struct wanted_file *wanted, struct file_holder *holder);

/* A waiter that is the holder has only just got the lock. */
static inline void waker_set_holder(struct wait_waker *waker, const struct blocked_call *call,
				    struct task holder)
{
	if (holder.pid && holder.tid != call->task.tid)
		*waker = (struct wait_waker){ .kind = WAKER_HOLDER,
					      .pid = holder.pid,
					      .tid = holder.tid };
}
