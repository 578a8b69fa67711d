/*
 * Turns the CPU's counter into the trace's time. The two are read together as needed, and a time is
 * interpolated between two such readings, so it follows the clock's adjustments and never jumps.
 */
#pragma once

#include "base/range.h"
#include "base/vec.h"

struct tick_reading {
	struct range range; /* its start is the counter; the end is not used */
	uint64_t ns;
};

struct tick_clock {
	VEC(struct tick_reading) readings;
	/* The interval between two readings that was last used. */
	uint64_t start, length, start_ns;
	double ns_per_tick;
};

/* Whether the kernel itself keeps time by the counter, which means that all CPUs agree on it. */
bool ticks_are_trusted(void);
/* Takes a reading. False when out of memory. */
bool tick_clock_read(struct tick_clock *clock);
/* A counter from before the first reading, or from the future, gets the nearest time there is. */
uint64_t tick_clock_seek(struct tick_clock *clock, uint64_t ticks);

static inline uint64_t tick_clock_ns(struct tick_clock *clock, uint64_t ticks)
{
	if (ticks - clock->start >= clock->length)
		return tick_clock_seek(clock, ticks);
	return clock->start_ns +
	       (int64_t)((double)(int64_t)(ticks - clock->start) * clock->ns_per_tick);
}
