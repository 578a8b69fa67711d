/* A source of samples: some way of watching a process that feeds a pipeline. */
#pragma once

#include <sys/types.h>

#include "recorder/process/target.h"
#include "recorder/sources/event.h"
#include "recorder/sources/perf/probe_hits.h"

struct sampling {
	struct events events;
	struct target target;
	bool off_cpu;
	uint64_t frequency; /* in Hz; unused if there is a period */
	uint64_t period;
	enum call_graph call_graph;
	uint64_t stack_bytes; /* to copy for each sample; 0 for as many as there is room for */
};

/* The sampled events have the first ids in the trace, then come the two of time off the CPU. */
static inline uint32_t sampling_event_count(const struct sampling *sampling)
{
	return sampling->events.len + (sampling->off_cpu ? 2 : 0);
}

/* For when the user chose none: that frequency in Hz, or the highest that the kernel allows. */
void sampling_set_default_rate(struct sampling *sampling, uint64_t frequency,
			       const struct listener *listener);

struct source {
	const struct source_ops *ops;
	bool is_deserted; /* all the tasks of a target have ended */
};

struct source_ops {
	/* Starts to watch the target, or a process that is about to exec, and all they start. */
	bool (*attach)(struct source *source, pid_t pid, struct error *err);
	/* Returns when there is something to drain, when `fd` is readable, or after the time. */
	bool (*wait)(struct source *source, int fd, int timeout_ms, struct error *err);
	/* Feeds the pipeline all that has happened up to a time that has passed. */
	bool (*drain)(struct source *source, uint64_t until, struct error *err);
	/* The last drain of a run, with its totals and any losses that are still untold. */
	bool (*conclude)(struct source *source, uint64_t run, struct error *err);
	/* Stops watching. It may attach again. */
	void (*detach)(struct source *source);
	void (*free)(struct source *source);
	/* Optional: records what each event has counted since that was last done in this run. */
	bool (*count)(struct source *source, uint64_t run, uint64_t time, struct error *err);
};

/* The best source that this machine allows. It borrows its arguments. */
struct source *source_new(const struct sampling *sampling, struct probe_hits *hits,
			  struct pipeline *pipeline, const struct listener *listener,
			  struct error *err);

/* The source that uses perf_event_open. NULL when out of memory. */
struct source *perf_source_new(const struct sampling *sampling, struct probe_hits *hits,
			       struct pipeline *pipeline, const struct listener *listener);

/* The source for when nothing is to be sampled. */
struct source *idle_source_new(struct pipeline *pipeline);
