/* Keeps a search whose cost grows with the machine to a small share of the recorder's time. */
#pragma once

#include "base/clock.h"

#define ALLOWANCE_ONE_PART_IN 50
#define ALLOWANCE_SAVED_NS NS_PER_SECOND

/* A zeroed one is full. */
struct time_allowance {
	uint64_t paid_until, cpu_at_start;
};

static inline bool allowance_is_low(const struct time_allowance *allowance)
{
	return allowance->paid_until > monotonic_ns() + ALLOWANCE_SAVED_NS / 2;
}

/* Whether there is time for a search now. If so, allowance_end() follows it. */
static inline bool allowance_begin(struct time_allowance *allowance)
{
	uint64_t now = monotonic_ns();

	if (allowance->paid_until > now + ALLOWANCE_SAVED_NS)
		return false;
	allowance->paid_until = MAX(allowance->paid_until, now);
	allowance->cpu_at_start = clock_ns(CLOCK_THREAD_CPUTIME_ID);
	return true;
}

static inline void allowance_end(struct time_allowance *allowance)
{
	allowance->paid_until += ALLOWANCE_ONE_PART_IN *
				 (clock_ns(CLOCK_THREAD_CPUTIME_ID) - allowance->cpu_at_start);
}
