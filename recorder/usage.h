/* The CPU time of a run, and what the host of a virtual machine stole from it. */
#pragma once

#include <sys/resource.h>

#include "format/cpu_time.h"
#include "recorder/process/target.h"

/* The accounts at one moment. */
struct usage_reading {
	/* By the clock that is sampled, if any: it knows every task, and runs on while the host
	 * steals. */
	uint64_t counted_ns;
	uint64_t busy_ns, stolen_ns; /* on all CPUs; 0 if /proc/stat does not say */
};

struct run_usage {
	struct usage_reading at_start, at_file_start;
	const struct record_target
		*target; /* if its times can be read, which takes it being there */
	struct cpu_times first_times, last_times;
	uint64_t polled_at;
};

struct usage_reading usage_read(uint64_t counted_ns);
void usage_follow_target(struct run_usage *usage, const struct record_target *target);
void usage_poll_target(struct run_usage *usage, bool is_last);
/* `waited` is that of a command that has ended, or NULL. */
struct cpu_time usage_of_run(const struct run_usage *usage, const struct rusage *waited,
			     struct usage_reading now);
/* Of the part of it since the last file of a rotation. Only the clock knows that. */
struct cpu_time usage_of_file(struct run_usage *usage, struct usage_reading now);
