#include "reader/profile/wall.h"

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

	return event_is_wall(event) ? "wall time" : names[event->state];
}

const struct trace_event *trace_state_event(const struct trace *trace, enum thread_state state)
{
	vec_each (event, &trace->events)
		if (event->state == state)
			return event;
	return NULL;
}

void trace_assign_state(struct trace *trace, struct trace_event *event)
{
	const struct event_record *record = &event->record;

	if (event->state || record->unit != UNIT_NS)
		return;
	if (record->flags & EVENT_WAITING)
		event->state = streq(record->name, CPU_WAIT_EVENT) ? STATE_READY : STATE_BLOCKED;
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

bool trace_check_off_cpu(const struct trace *trace, const char *name, struct error *err)
{
	if (!event_has_stretches(&trace->wall))
		return fail(err,
			    "%s has no time off the CPU, which '%s' needs; record with --off-cpu",
			    trace->input.name, name);
	if (streq(name, WALL_EVENT) && !trace_state_event(trace, STATE_RUNNING))
		return fail(err,
			    "%s has no time on the CPU, which '%s' needs; record with -e cpu-clock",
			    trace->input.name, name);
	return true;
}

static bool is_kernel(const struct function *function)
{
	const struct binary *binary = function->dso->binary;

	return binary &&
	       (binary->record.kind == OBJECT_KERNEL || binary->record.kind == OBJECT_MODULE);
}

static bool is_system(const struct function *function)
{
	static const char *const libraries[] = { "libc.",   "libc-",	  "libpthread", "ld-",
						 "libc++.", "libstdc++.", "[vdso]" };

	if (!function->dso->binary || is_kernel(function))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(libraries); i++)
		if (starts_with(function->dso->base_name, libraries[i]))
			return true;
	return false;
}

size_t bucket_self_depth(const struct profile *profile, const struct bucket *bucket,
			 const struct frame_list *stack)
{
	if (profile->contexts.at[bucket->context].state <= STATE_RUNNING)
		return 0;
	for (size_t i = 0; i < stack->len; i++)
		if (!is_system(stack->at[i]->function))
			return i;
	for (size_t i = 0; i < stack->len; i++)
		if (!is_kernel(stack->at[i]->function))
			return i;
	return 0;
}
