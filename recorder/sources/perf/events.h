/* The perf events of a recording: their attributes, their rings' sizes, and their definitions. */
#pragma once

#include <linux/perf_event.h>

#include "probe/plan/plan.h"
#include "recorder/sources/source.h"

#define SMALLEST_CHANGES_RING (128 * KIB)
#define SMALLEST_RING (64 * KIB)

enum perf_event_role {
	/* These two go into the ring of changes. */
	ROLE_TASKS,
	ROLE_BUILD_IDS, /* repeats each mapping, with a build-id in place of the inode */
	ROLE_SAMPLES,
	ROLE_PROBE,
	ROLE_SWITCHES, /* on and off a CPU, with a stack for each switch off if that is allowed */
};

/* An event of the kernel's, which is opened for each CPU and each thread that is watched. */
struct perf_event {
	enum perf_event_role role;
	struct perf_event_attr attr;
	uint32_t id; /* in the trace, for all roles but ROLE_PROBE */
	const struct kernel_event *probe;
};

static inline bool perf_event_is_of_changes(const struct perf_event *event)
{
	return event->role <= ROLE_BUILD_IDS;
}

static inline bool perf_event_is_clock(const struct perf_event *event)
{
	return event->role == ROLE_SAMPLES && event->attr.type == PERF_TYPE_SOFTWARE &&
	       event->attr.config <= PERF_COUNT_SW_TASK_CLOCK;
}

struct perf_events {
	const struct sampling *sampling;
	const struct probe_plan *probes;
	struct perf_event *at; /* ROLE_TASKS first, then in the order of their roles */
	size_t len, cap;
	int switch_program; /* the BPF program that takes the stacks of switches, or -1; borrowed */

	/* What is learned of the kernel, and holds for later runs. */
	size_t ring_size, changes_size;
	bool is_kernel_denied, lacks_inherited_read, lacks_lost_count, lacks_build_id;
};

/* Refuses what the kernel would not sample as it was asked to. */
bool perf_check_sampling(const struct sampling *sampling, struct error *err);
/* Makes the list anew, from what has been learned. False when out of memory. */
bool perf_events_plan(struct perf_events *events, size_t cpus);
/* States the stream and its events, as they could be opened, and what they will miss. */
bool perf_events_describe(const struct perf_events *events, struct pipeline *pipeline,
			  const struct listener *listener, struct error *err);

/* The system call, for an event in no group that is closed at an exec. */
int perf_event_open(struct perf_event_attr attr, pid_t pid, int cpu, unsigned long flags);
/* Says why that failed, and what the user can do. `event` is NULL for the most harmless one. */
void perf_explain_refusal(int error, const struct event *event, struct error *err);
/* False, with the cause and the remedy, if no event at all may be opened. */
bool perf_is_allowed(struct error *err);
/* For an event that only holds a ring. It wakes us when the ring has that many bytes. */
struct perf_event_attr ring_holder_attr(uint32_t watermark);
uint32_t perf_events_watermark(const struct perf_events *events);
/* How much of a stack to copy when its thread waits or wakes, given the room. */
size_t perf_wait_dump(const struct sampling *sampling);
/* In Hz, as kernel.perf_event_max_sample_rate is now. */
uint64_t perf_max_sample_rate(void);
