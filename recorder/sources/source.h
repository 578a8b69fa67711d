/*
 * A source is some way of watching processes that feeds the pipeline. A recording has a list of
 * them. The first may give captures straight to the pipeline, in order of time; the others defer
 * theirs on its timeline, which merges them in.
 */
#pragma once

#include <poll.h>

#include "recorder/core/pipeline.h"
#include "recorder/process/child.h"
#include "recorder/process/target.h"
#include "recorder/sources/event.h"

struct sampling {
	struct events events;
	struct record_target target;
	bool off_cpu;
	uint64_t frequency; /* in Hz; unused if there is a period */
	uint64_t period;
	enum call_graph call_graph;
	uint64_t stack_bytes; /* to copy for each sample; 0 for as many as there is room for */
	bool no_agent; /* nothing is loaded into a program, nor is it stopped beside perf events */
	bool has_heap;
	uint64_t heap_interval; /* in bytes; 0 for one that grows as samples add up */
};

/* Limits of the agent and of ptrace. */
#define SHORTEST_PERIOD_NS 100000
#define DEEPEST_STACK (8 * MIB)
/* For a stack in the heap, as coroutines have, whose end is not known. */
#define LOOSE_STACK (64 * KIB)
/* After the copy of a deep stack a thread is left alone, for this long for each byte. */
#define REST_NS_PER_BYTE 8

/* Of the clocks. */
static inline uint64_t sampling_period(const struct sampling *sampling)
{
	return MAX(sampling->period ?: NS_PER_SECOND / sampling->frequency, 1);
}

/* For those two, which are not bound by the size of a ring. */
static inline uint64_t sampling_stack_bytes(const struct sampling *sampling)
{
	return sampling->call_graph ? sampling->stack_bytes ?: DEEPEST_STACK : 0;
}

/* The sampled events have the first ids, then come the two of time off the CPU, and the heap's. */
static inline uint32_t sampling_heap_event(const struct sampling *sampling)
{
	return sampling->events.len + (sampling->off_cpu ? 2 : 0);
}

static inline uint32_t sampling_event_count(const struct sampling *sampling)
{
	return sampling_heap_event(sampling) + (sampling->has_heap ? HEAP_EVENTS : 0);
}

static inline uint32_t sampling_wait_event(const struct sampling *sampling, enum thread_state state)
{
	return sampling->events.len + (state == STATE_READY);
}

/* Makes it a wait, blocked or ready. */
static inline void capture_set_waiting(struct capture *capture, const struct sampling *sampling,
				       enum thread_state state)
{
	capture->event = sampling_wait_event(sampling, state);
	attributes_put(&capture->attributes, ATTRIBUTE_STATE, state);
}

/* Defines an event of a sampler, with what `sampling` says of all: its call graph and triggers. */
bool sampling_define_event(const struct sampling *sampling, struct sink *sink,
			   struct event_record event, struct error *err);
/* The same for the events of waits, if those are asked for. */
bool sampling_define_waits(const struct sampling *sampling, struct sink *sink, uint64_t stack_bytes,
			   struct error *err);

/* Where there are no perf events: the stream, and all its events. */
bool sampling_define_clocks(const struct sampling *sampling, struct pipeline *pipeline,
			    enum sampler usual, struct error *err);

/* What every source is made from. It outlives them. */
struct source_setup {
	const struct sampling *sampling;
	struct probe_plan *probes;
	struct pipeline *pipeline;
	const struct listener *listener;
};

/* What the recorder sleeps on between two rounds. */
struct source_wait {
	VEC(struct pollfd) fds;
	int timeout_ms;
};

static inline bool source_wait_add(struct source_wait *wait, int fd)
{
	return vec_push(&wait->fds, (struct pollfd){ .fd = fd, .events = POLLIN });
}

struct event_source {
	const struct source_ops *ops;
	bool is_deserted; /* all the tasks of a target have ended */
	uint64_t lag_ns;  /* by how much the last drain fell short of its time */
};

struct event_sources {
	struct event_source **at;
	size_t len, cap;
};

/* Takes over a source that has just been made. If that failed, `err` has the cause already. */
bool sources_add(struct event_sources *sources, struct event_source *source, struct error *err);

struct source_ops {
	/* Adds descriptors that tell of news, or shortens the wait. False when out of memory. */
	bool (*watch)(struct event_source *source, struct source_wait *wait);
	/* Feeds the pipeline all that has happened up to a time that has passed. */
	bool (*drain)(struct event_source *source, uint64_t until, struct error *err);
	void (*free)(struct event_source *source);

	/* The rest are optional. This gives a command what it needs, before it is forked. */
	void (*equip)(struct event_source *source, struct launch *launch);
	/* Starts to watch the target, or a process that is about to exec, and all they start. */
	bool (*attach)(struct event_source *source, pid_t pid, struct error *err);
	/* When all have attached, which may take long: lets in what must be drained soon. */
	bool (*start)(struct event_source *source, struct error *err);
	/* The last drain of a run, with its totals and any losses that are still untold. */
	bool (*conclude)(struct event_source *source, uint64_t run, struct error *err);
	/* Records what each event has counted since that was last done in this run. */
	bool (*count)(struct event_source *source, uint64_t run, uint64_t time, struct error *err);
	/* Stops watching. It may attach again. */
	void (*detach)(struct event_source *source);
	/* The recording is over while the command goes on, which must not wait for us any longer.
	 */
	void (*abandon)(struct event_source *source);
	/* After the last run, warns of what was asked for in vain. */
	void (*review)(struct event_source *source);
};
