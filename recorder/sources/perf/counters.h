/*
 * Opens the kernel's events for a command or a target, and maps their rings. An event that is
 * inherited by children can have a ring only if it is bound to one CPU, so everything exists once
 * for each CPU. The rings belong to events on ourselves, and so outlast any thread that is watched.
 */
#pragma once

#include "recorder/sources/perf/events.h"
#include "recorder/sources/perf/ring.h"

struct cpu_rings {
	unsigned cpu;
	/* Changes to tasks have a small ring of their own, which wakes us at once. */
	struct perf_ring changes, samples;
	int changes_fd, samples_fd;
	/* Where the ring of samples was found full, or 0, and when it had room again. */
	uint64_t full_at, full_until;
	/* Where its head was, and when, as it last had no room for a hit of the largest size. */
	uint64_t stalled_at, stalled_until;
};

/* In the order in which they are read. */
enum counter_value {
	COUNTER_COUNT,
	COUNTER_LOST, /* records; Linux tells since 6.0 */
	COUNTER_VALUES,
};

struct perf_counter {
	int fd;
	uint32_t event;
	uint32_t cpu; /* an index of the rings */
	/*
	 * 0 for the threads that were listed first. One that was found later may have inherited
	 * events as well, so its own have a rank, higher than that of all its forebears'.
	 */
	uint32_t rank;
	uint32_t pid;
	bool is_on_trial, is_retired; /* as resting.h has it. Its fd may be -1 then */
	uint64_t taken[COUNTER_VALUES];
};

struct perf_counters {
	struct perf_events events;
	VEC(struct cpu_rings) cpus;
	VEC(struct perf_counter) all;
	struct map by_id;	/* to an index plus 1 */
	struct task_list tasks; /* those that were watched directly */
	struct map ranks;	/* by thread */
	bool has_ranks;
	VEC(int) exit_fds; /* a counter of each chosen thread, until it and its heirs are gone */
	VEC(int) program_holders;
	struct map uprobe_holders; /* by pid and kernel event, to a descriptor plus 1 */
	int cgroup_fd;
};

/*
 * `pid` is the command's, whose events start at its exec. Those of a target tell nothing until they
 * are connected. The counters need closing whatever the result.
 */
bool counters_open(struct perf_counters *counters, pid_t pid, struct error *err);
void counters_close(struct perf_counters *counters);
/* Opens one more. False with errno set. */
bool counters_add(struct perf_counters *counters, struct perf_counter counter,
		  struct perf_event_attr attr, pid_t tid);
/*
 * Gives their rings either to those that report changes, or to all the others. They run from the
 * start: a thread that is born while they are being enabled may stay disabled, with all its heirs.
 */
bool counters_connect(const struct perf_counters *counters, bool of_changes, struct error *err);
/* Leaves those that report changes. */
void counters_disable(const struct perf_counters *counters);
/* Whether every thread that was chosen has ended, and all that they started. */
bool counters_are_deserted(struct perf_counters *counters);

/* NULL if the id is not ours. */
static inline const struct perf_counter *counters_find(const struct perf_counters *counters,
						       uint64_t id)
{
	size_t number = map_get(&counters->by_id, id, 0);

	return number ? &counters->all.at[number - 1] : NULL;
}

/* Whether the thread has other events, of a higher rank, that tell the same. */
bool counters_is_duplicate(struct perf_counters *counters, const struct perf_counter *counter,
			   uint32_t tid);
/* Keeps the ranks and the holders of uprobes in step with a fork or an exit. */
void counters_follow(struct perf_counters *counters, const struct change *change);
/* How much that value has grown since the last time, in all the counters of an event. */
uint64_t counters_take(struct perf_counters *counters, const struct perf_event *event,
		       enum counter_value which);
