/*
 * Shares each moment of a run among the threads that ran in it. A moment in which none did goes to
 * those that were ready, or else to one wait; docs/latency.md says which.
 */
#pragma once

#include "reader/profile/activity.h"

struct time_windows {
	struct range *at;
	size_t len, cap;
};

/*
 * Is given each stint that got anything, in the order of their ends. Time that no thread accounts
 * for comes with both as NULL.
 */
typedef bool share_taker(void *context, const struct thread_activity *thread,
			 const struct stint *stint, uint64_t time, uint64_t ns);

/* Only the windows count, which are sorted by their starts. False when out of memory. */
bool activity_share(const struct activity *activity, const struct run_activity *run,
		    const struct time_windows *windows, share_taker *take, void *context);
