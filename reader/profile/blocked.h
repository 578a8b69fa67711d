/*
 * Where threads were blocked, on what and for whom, in few enough places to be read. docs/waits.md
 * has the rules: which waits are told apart by their callers, and which threads are idle.
 */
#pragma once

#include "reader/profile/profile.h"

/* The function that waited, and the callers that tell its wait from others. */
#define MOST_SHOWN_CALLS 3

struct shown_call {
	const struct function *function;
	bool is_direct; /* it calls the one that is shown after it */
};

/* A waker or a lock, and its part of a place's time. */
struct cause_share {
	const char *name;
	uint64_t ns;
};

struct cause_shares {
	struct cause_share *at; /* the largest first */
	size_t len, cap;
};

struct wait_place {
	struct shown_call calls[MOST_SHOWN_CALLS]; /* innermost first */
	size_t call_count;
	const struct function *callee; /* the system's function that it blocked in, or NULL */
	bool is_idle, is_for_child;
	uint64_t ns, held_ns; /* the latter for a thread that had the lock */
	struct cause_shares locks, wakers;
};

/* A zeroed one is empty. */
struct wait_summary {
	VEC(struct wait_place) places; /* the longest first */
	uint64_t gil_ns, idle_ns;
	size_t idle_threads;
};

/* After profile_name(). False when out of memory. */
bool wait_summary_make(struct wait_summary *summary, const struct profile *profile);
void wait_summary_free(struct wait_summary *summary);
