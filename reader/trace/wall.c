#include "reader/trace/wall.h"

const char *state_name(enum thread_state state)
{
	static const char *const names[STATE_COUNT] = { "running", "running", "blocked",
							"cpu-wait" };

	return names[state];
}

const char *event_time_name(const struct trace_event *event)
{
	static const char *const names[STATE_COUNT] = { "CPU time", "CPU time", "blocked time",
							"waiting for a CPU" };

	if (event_is_latency(event))
		return "latency";
	return event_is_wall(event) ? "wall time" : names[event->state];
}

const struct trace_event *trace_state_event(const struct trace *trace, enum thread_state state)
{
	vec_each (event, &trace->events)
		if (event->state == state)
			return event;
	return NULL;
}

static enum thread_state waiting_state(const struct attributes *attributes)
{
	return attributes->values[ATTRIBUTE_STATE] == STATE_READY ? STATE_READY : STATE_BLOCKED;
}

struct attributes event_attributes(const struct trace_event *event, struct attributes given)
{
	attributes_fill(&given, &event->record.attributes);
	/* These tell one sample from the next, and so group none. */
	for (enum attribute kind = ATTRIBUTE_BLOCK; kind <= ATTRIBUTE_SIZE; kind++) {
		given.values[kind] = 0;
		given.present &= ~(1U << kind);
	}
	if (given.values[ATTRIBUTE_SAMPLER] >= SAMPLER_COUNT)
		given.values[ATTRIBUTE_SAMPLER] = SAMPLER_UNTOLD;
	attributes_put(&given, ATTRIBUTE_STATE,
		       event->state > STATE_RUNNING ? waiting_state(&given) : event->state);
	return given;
}

void trace_assign_state(struct trace *trace, struct trace_event *event)
{
	struct event_record *record = &event->record;
	struct attributes *usual = &record->attributes;

	/* The specification has the name stand in where the attribute is not stated. */
	if ((record->flags & EVENT_WAITING) && !attributes_have(usual, ATTRIBUTE_STATE))
		attributes_put(usual, ATTRIBUTE_STATE,
			       streq(record->name, CPU_WAIT_EVENT) ? STATE_READY : STATE_BLOCKED);
	if (event->state || record->unit != UNIT_NS)
		return;
	if (record->flags & EVENT_WAITING)
		event->state = waiting_state(usual);
	/* A second clock measures the same time again. */
	else if (!trace_state_event(trace, STATE_RUNNING))
		event->state = STATE_RUNNING;
}

void trace_sum_wall(struct trace *trace)
{
	struct trace_event *wall = &trace->wall;

	*wall = (struct trace_event){
		.record = { .id = WALL_ID, .name = WALL_EVENT, .unit = UNIT_NS },
		.namesake = WALL_ID
	};
	vec_each (event, &trace->events) {
		if (!event->state)
			continue;
		wall->record.flags |= event->record.flags;
		wall->record.call_graph = MAX(wall->record.call_graph, event->record.call_graph);
		cost_add(&wall->cost, event->cost);
		for (size_t end = 0; end < STACK_END_COUNT; end++)
			wall->ends[end] += event->ends[end];
		wall->lost += event->lost;
		wall->throttles += event->throttles;
	}
}

bool name_needs_off_cpu(const char *name)
{
	return streq(name, WALL_EVENT) || streq(name, OFF_CPU_EVENT) || streq(name, CPU_WAIT_EVENT);
}

bool trace_check_clock(const struct trace *trace, const char *name, struct error *err)
{
	return trace_state_event(trace, STATE_RUNNING) ||
	       fail(err, "%s has no time on the CPU, which '%s' needs; record with -e cpu-clock",
		    trace->input.name, name);
}

bool trace_check_off_cpu(const struct trace *trace, const char *name, struct error *err)
{
	if (!event_has_intervals(&trace->wall))
		return fail(err,
			    "%s has no time off the CPU, which '%s' needs; record with --off-cpu",
			    trace->input.name, name);
	return !streq(name, WALL_EVENT) || trace_check_clock(trace, name, err);
}
