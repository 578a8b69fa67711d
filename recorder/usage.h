/* The CPU time of a run, and what the host of a virtual machine stole from it. */
#pragma once

#include "format/cpu_time.h"

/* Since boot, on all CPUs. Both are 0 if /proc/stat does not say. */
struct system_times {
	uint64_t busy_ns, stolen_ns;
};

struct system_times system_times_now(void);

/*
 * Fills in the total and the stolen time of a run that ends now. `counted_ns` is by the clock that
 * was sampled, or 0: that knows every task, and runs on while the host has the CPU. `is_exact` says
 * that the user and system time are from a wait, and not from ticks.
 */
void usage_settle(struct cpu_time *time, bool is_exact, uint64_t counted_ns,
		  struct system_times at_start);
