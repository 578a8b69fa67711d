/* Clocks, in nanoseconds. */
#pragma once

#include <time.h>

#include "base/util.h"

static inline int64_t timespec_ns(struct timespec time)
{
	return (int64_t)((uint64_t)time.tv_sec * NS_PER_SECOND + (uint64_t)time.tv_nsec);
}

static inline uint64_t clock_ns(clockid_t clock)
{
	struct timespec now;

	clock_gettime(clock, &now);
	return timespec_ns(now);
}

/*
 * Older kernels, such as 6.1, leave a program outside a time namespace that was made for it without
 * a fork, and there it cannot start threads. This enters it, if called before the clock is read.
 */
void clock_enter_namespace(void);
/* By how much our time namespace puts our CLOCK_MONOTONIC ahead of the kernel's. */
int64_t monotonic_offset_ns(void);

/*
 * The clock of traces and of the kernel's timestamps: CLOCK_MONOTONIC as it is outside any time
 * namespace. So it is the same in all processes, but is no deadline to give to a system call.
 */
static inline uint64_t monotonic_ns(void)
{
	uint64_t offset = monotonic_offset_ns();

	return clock_ns(CLOCK_MONOTONIC) - offset;
}
