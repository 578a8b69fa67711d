/*
 * The probes of a recording. The user's events are written to the trace as markers. Each has
 * points, where it is hit; and points that fetch the same types share one event of the kernel's,
 * since each of those takes tens of milliseconds to close.
 */
#pragma once

#include "format/mark_memory.h"
#include "format/record.h"
#include "probe/cache/cache.h"
#include "probe/request.h"
#include "probe/tracefs.h"

/* Every payload starts with the type, flags and pid. A probe's then has one or two addresses. */
#define COMMON_FIELDS_SIZE 8

struct probe_event {
	const char *name;
	struct marker_record marker;
	uint32_t actions;
	bool is_stated;
	struct probe_event *entry; /* of a function whose return this is */
	const char *span;	   /* the name by which that is found */
	uint64_t too_deep; /* entries that will have no return, and that are yet to be told of */
};

static inline bool probe_event_is_span(const struct probe_event *event)
{
	return event->marker.kind == MARKER_BEGIN || event->marker.kind == MARKER_END;
}

enum field_origin {
	FIELD_UNREADABLE,
	FIELD_CONSTANT,
	FIELD_TRACEFS, /* by tracefs, into the sample */
	FIELD_BPF,     /* by our BPF program */
};

/* How one argument comes to be known. */
struct probe_field {
	enum field_origin origin;
	char type;	      /* in the trace */
	uint8_t fetched_size; /* of a string, that of its descriptor */
	bool is_checked;      /* the pointer that it was read through follows it */
	uint8_t shift, bits;  /* the part of what was fetched that is the value */
	uint64_t constant;    /* or its distance from that pointer */
};

struct probe_point {
	struct probe_event *event;
	unsigned trigger; /* MARK_STARTS, MARK_STOPS or 0 */
	bool uses_bpf;
	bool in_kernel;
	/* For either end of a span, whose sample has the stack pointer before its fields. */
	uint8_t pushed_by_call;
	bool pops_arguments;
	/* Of a kprobe: its kernel event, and how many of its misses the trace has been told of. */
	size_t kernel_event;
	uint64_t missed;
	size_t field_count;
	struct probe_field fields[MARK_MAX_ARGUMENTS];
};

struct kernel_event {
	uint64_t id; /* perf_event_attr's config */
	bool takes_stack;
	struct probe_event *first; /* which losses are put down to */
	/* Ours start with the number of their point. A tracepoint's payload is kept as it is. */
	bool is_tracepoint;
	bool is_uprobe;
	size_t fields_at;
	const char *signature; /* pooled */
	int program;	       /* to be attached, or -1 */
};

struct probe_plan {
	/* The caller sets these, with TRACEFS_INIT for the first. */
	struct tracefs tracefs;
	struct probe_cache cache;
	uint32_t first_event; /* the id of the first in the trace */
	const char *command;  /* NULL if the tasks are already running */
	struct strings files; /* those that such tasks have mapped; a command's are found here */

	struct pool strings;
	VEC(struct probe_event *) events;
	struct map events_by_name;
	VEC(struct probe_point) points;
	VEC(struct kernel_event) kernel_events;
	bool has_spans;
	struct argument_fetcher *fetcher; /* NULL until an argument needs it */
};

/*
 * Finds the sites that the requests mean, and defines their probes. `answered` gets a bit for the
 * rule of each request that became a probe or a tracepoint. One that did not may still be a marker
 * of ours, which is known only once it is hit.
 */
bool probe_plan_build(struct probe_plan *plan, const struct probe_request *requests, size_t count,
		      const struct mark_rule *rules, uint64_t *answered, struct error *err);
/* The name of an event that is nearly this one; empty if there is none. */
struct path probe_plan_suggest(struct probe_plan *plan, const char *name);
void probe_plan_free(struct probe_plan *plan);
