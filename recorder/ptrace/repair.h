/*
 * Undoes what a stop does to a system call. The kernel restarts most calls by itself, but some fail
 * with EINTR, and a transfer that has begun returns short. Signals that a program ignores do the
 * same, since under ptrace they are no longer discarded when they are sent.
 */
#pragma once

#include "recorder/ptrace/registers.h"

enum stop_cause {
	STOP_OURS,   /* the program would not have noticed anything */
	STOP_CALL,   /* on the way into or out of a call */
	STOP_SIGNAL, /* a signal that does something, and may rightly cut a call short */
	STOP_GROUP,  /* job control */
	STOP_EVENT,  /* inside fork, exec or exit */
};

struct stop {
	enum stop_cause cause;
	bool was_asked_for;
	struct thread_registers registers;
	uint64_t time;
	uint64_t asleep_since; /* no earlier than the start of the call */
};

/* While one is active, the thread must be resumed so that it stops at calls. */
struct repair {
	enum {
		REPAIR_NONE,
		REPAIR_WAIT,	 /* a wait was restarted */
		REPAIR_TRANSFER, /* the rest of a transfer is being made */
	} kind;
	uint64_t deadline; /* when the thread must be stopped, for its wait to time out; or 0 */
	struct thread_registers original;
	uint64_t done;
	/* A thread that was asked to stop when it already had, on the way in, is asked still. */
	bool was_asked_on_entry;
};

/* With `is_last`, nothing is begun that would need a tracer to end it. */
void repair_call(struct repair *repair, pid_t tid, const struct stop *stop, bool is_last);
/* Whether the stop woke the thread in a call, or kept it from going to sleep in one. */
bool stop_broke_sleep(const struct stop *stop);
