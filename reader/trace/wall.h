/* Time off the CPU, and the event `wall`, which no trace holds: the reader adds it up. */
#pragma once

#include "reader/trace/trace.h"

#define WALL_EVENT "wall"
#define LATENCY_EVENT "latency"

/* It counts as `wall` too, and reader/profile/latency.h makes it. */
static inline bool event_is_latency(const struct trace_event *event)
{
	return event_is_wall(event) && streq(event->record.name, LATENCY_EVENT);
}

const char *state_name(enum thread_state state);
/* What an event's time is, as in "1.2 s of CPU time". */
const char *event_time_name(const struct trace_event *event);

/* Gives an event that has just been defined its part in wall time, if it has one. */
void trace_assign_state(struct trace *trace, struct trace_event *event);
/* The attributes of one of its samples, completed. They always have a state that is known. */
struct attributes event_attributes(const struct trace_event *event, struct attributes given);
/* Fills in trace->wall from the events so far. */
void trace_sum_wall(struct trace *trace);
/* NULL if the trace has no event for that state. */
const struct trace_event *trace_state_event(const struct trace *trace, enum thread_state state);
bool name_needs_off_cpu(const char *name);
bool trace_check_clock(const struct trace *trace, const char *name, struct error *err);
/* Whether the trace has what such an event takes. */
bool trace_check_off_cpu(const struct trace *trace, const char *name, struct error *err);
