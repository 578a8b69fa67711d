/*
 * Undoes what a stop does to a system call. The kernel restarts most calls by itself, but some fail
 * with EINTR or begin their timeout anew, and a transfer that has begun returns short. Signals that
 * a program ignores do the same, since under ptrace they are no longer discarded when they are
 * sent.
 *
 * Nothing tells whether a running thread is in a call, short of stopping it at each one. So a call
 * is repaired once it has been hit, and is then followed to its end and not hit again.
 */
#pragma once

#include "recorder/sources/ptrace/transfer.h"

enum stop_cause {
	STOP_OURS,   /* the program would not have noticed anything */
	STOP_CALL,   /* on the way into or out of a call */
	STOP_SIGNAL, /* a signal that does something, and may rightly cut a call short */
	STOP_GROUP,  /* job control */
	STOP_EVENT,  /* inside fork, exec or exit */
};

struct ptrace_stop {
	pid_t pid, tid;
	bool has_siblings;
	enum stop_cause cause;
	int ignored_signal; /* if that is the cause */
	bool was_asked_for;
	struct thread_registers registers;
	uint64_t time;
	uint64_t asleep_since; /* no earlier than the start of the call */
};

struct call_repair {
	enum {
		REPAIR_NONE,
		REPAIR_RESTART,
		REPAIR_TRANSFER, /* the rest of it is being made */
		REPAIR_VOID,	 /* the call was made void before a stop could hit it */
	} kind;
	uint64_t deadline; /* when the thread must be stopped, for its call to time out; or 0 */
	struct call_timeout timeout;
	bool had_failed; /* with EINTR, before it was restarted */
	struct thread_registers original;
	struct io_transfer transfer;

	/* A call that loses its progress each time might never end. Ignored signals wait for it. */
	bool starts_over;
	uint64_t signals_to_hold, own_mask;
	bool holds_signals;

	bool is_in_call; /* it has stopped on the way in, and will on the way out */
	/* A thread that was asked to stop when it already had, on the way in, is asked still. */
	bool was_asked_on_entry;
	/* A thread that has made a call whose repair is not certain is followed for a while. */
	long fragile_number;
	unsigned calls_to_follow;
};

/* With `is_last`, nothing is begun that would need a tracer to end it. */
void repair_call(struct call_repair *repair, const struct ptrace_stop *stop, bool is_last);
/* Whether the thread must be resumed so that it stops at calls. */
bool repair_follows_calls(const struct call_repair *repair);
/* Whether the thread is in the call of its last stop, and so need not and must not be stopped. */
bool repair_knows_place(const struct call_repair *repair);
/* Whether the thread is in a state that it must not be left in. */
bool repair_needs_tracer(const struct call_repair *repair);
/* Whether the stop woke the thread in a call, or kept it from going to sleep in one. */
bool stop_broke_sleep(const struct ptrace_stop *stop);
