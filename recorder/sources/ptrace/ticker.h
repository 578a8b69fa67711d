/* Looks at the threads about once a period, and asks those that are on a CPU to stop. */
#pragma once

#include "recorder/sources/ptrace/stop_finder.h"
#include "recorder/sources/ptrace/tracees.h"

#define LONGEST_TICK_NS (10 * NS_PER_MS)

struct ticker {
	struct tracees *tracees;
	struct stop_finder *finder;
	uint64_t ticks, due;
	size_t looks;		      /* in the last tick */
	VEC(struct tracee *) runners; /* of the tick at hand */
	unsigned short seed[3];
	bool only_stands_in; /* as of the last tick */
	bool has_seen_event; /* a fork, exec or exit, since the last tick */
};

/* True if threads were asked to stop, and none of them needs our CPU to do so. */
bool ticker_tick(struct ticker *ticker, uint64_t now);
/* Brings the next tick forward to when the thread's call must time out. */
void ticker_mind_deadline(struct ticker *ticker, const struct tracee *tracee);
