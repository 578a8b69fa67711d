/*
 * The probes of a recording. The user's events are written to the trace as markers. Each has
 * points, where it is hit; and points that fetch the same types share one event of the kernel's,
 * since each of those takes tens of milliseconds to close.
 */
#pragma once

#include "format/mark_memory.h"
#include "format/record.h"
#include "probe/tracefs.h"

/* Every payload starts with the type, flags and pid. A probe's then has one or two addresses. */
#define COMMON_FIELDS_SIZE 8

struct probe_event {
	const char *name;
	struct marker_record marker;
	uint32_t actions;
	bool is_stated;
	struct probe_event *entry; /* of a function whose return this is */
	uint64_t too_deep; /* entries that will have no return, and that are yet to be told of */
};

static inline bool probe_event_is_span(const struct probe_event *event)
{
	return event->marker.kind == MARKER_BEGIN || event->marker.kind == MARKER_END;
}

enum field_origin {
	FIELD_UNREADABLE,
	FIELD_CONSTANT,
	FIELD_FETCHED,	/* by tracefs, into the sample */
	FIELD_COMPUTED, /* by our BPF program */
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
	bool is_computed;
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
	struct tracefs tracefs;
	struct pool strings;
	uint32_t first_event; /* the id of the first in the trace */
	VEC(struct probe_event *) events;
	struct map events_by_name;
	VEC(struct probe_point) points;
	VEC(struct kernel_event) kernel_events;
	bool has_spans;
	struct computer *computer; /* NULL until an argument needs it */
};

void probe_plan_free(struct probe_plan *plan);

/* The event of that name and those types, which is made if it is new. NULL when out of memory. */
struct probe_event *probe_plan_event(struct probe_plan *plan, const char *name,
				     struct marker_record marker, uint32_t actions);

/* The pooled name of the entry that goes with a return; NULL if `name` is not that of a return. */
const char *probe_entry_name(struct pool *strings, const char *name);
/* Sets each `entry`, once all points are there. */
void probe_plan_link_returns(struct probe_plan *plan);

/* A point that is ready to be defined. */
struct point_draft {
	struct probe_point point;
	enum probe_file file;
	bool is_return;
	struct path place;
	struct buffer fetches, signature;
	int program;
};

void point_draft_free(struct point_draft *draft);
/* Adds a field that tracefs fetches, as it spells them: "+8(%sp)" and "u32", say. */
void point_draft_fetch(struct point_draft *draft, const char *operand, const char *type);
/* Follows the fetch of a number, and lets a null pointer to it be told from a 0. */
void point_draft_check(struct point_draft *draft, const char *operand);
bool probe_plan_add_point(struct probe_plan *plan, struct point_draft *draft, struct error *err);
/* `name` is "SYSTEM:NAME". */
bool probe_plan_add_tracepoint(struct probe_plan *plan, const char *name, uint32_t actions,
			       struct error *err);
