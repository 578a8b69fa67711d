/* The CPU time of a run, and what the host of a virtual machine stole from it. */
#pragma once

#include "format/cpu_time.h"

/* The accounts at one moment. */
struct usage_reading {
	/* By the clock that is sampled, if any: it knows every task, and runs on while the host
	 * steals. */
	uint64_t counted_ns;
	uint64_t busy_ns, stolen_ns; /* on all CPUs; 0 if /proc/stat does not say */
};

struct usage_reading usage_read(uint64_t counted_ns);

/*
 * Fills in the total and the stolen time between two readings. `is_exact` says that the user and
 * system time are from a wait, and not from ticks or unknown.
 */
void usage_settle(struct cpu_time *time, bool is_exact, struct usage_reading from,
		  struct usage_reading to);
