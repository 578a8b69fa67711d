/*
 * Spares a process that another sampler has taken the interrupts of the clocks. An event can only
 * be switched off along with all its copies, so every task gets new clocks in place of those that
 * it inherited. Those of such a process stay off, until an exec switches them on for its own
 * program.
 */
#pragma once

#include "recorder/sources/perf/counters.h"

struct resting_clocks {
	struct map born;   /* threads that have been forked and not ended, to their pids */
	struct map rested; /* processes */
	uint64_t forks;
	bool has_rested;
	/* New clocks are on trial, as a fork that was under way would not have inherited them. */
	uint64_t opened_at, forks_before;
	size_t first;
};

/* Leaves it ready for another run. */
void resting_clear(struct resting_clocks *resting);
/* False when out of memory. */
bool resting_follow(struct resting_clocks *resting, const struct change *change);
/* It is only an attempt. All changes up to now must have been followed. */
void resting_begin(struct resting_clocks *resting, struct perf_counters *counters, uint32_t pid);
/* After all changes up to that time. */
void resting_tend(struct resting_clocks *resting, struct perf_counters *counters,
		  const struct pipeline *pipeline, uint64_t time);
/* Switches all clocks on again. */
void resting_end(const struct resting_clocks *resting, const struct perf_counters *counters);
