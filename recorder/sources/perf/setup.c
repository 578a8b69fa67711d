#include "recorder/sources/perf/setup.h"

#include <inttypes.h>

bool setup_check(const struct sampling *sampling, struct error *err)
{
	/* The kernel's timer would stretch a shorter period without saying so. */
	const uint64_t shortest_ns = 10000;
	uint64_t most = taps_most_frequency();

	if (sampling->call_graph != CALL_GRAPH_NONE && !arch_of_host(sizeof(long)))
		return fail(err, "tr cannot unwind on this architecture; use --call-graph none");
	if (sampling->events.len && !sampling->period && sampling->frequency > most)
		return fail(err,
			    "the frequency is over kernel.perf_event_max_sample_rate, %" PRIu64
			    " Hz",
			    most);
	vec_each (event, &sampling->events)
		if (event->kind->counts_time &&
		    (sampling->period ?: NS_PER_SECOND / sampling->frequency) < shortest_ns)
			return fail(err,
				    "%s counts nanoseconds, and its period must be 10000 or more",
				    event->name);
	return true;
}

static struct record event_record(const struct sampling *sampling, const struct tap *tap)
{
	bool is_triggered = events_have_action(&sampling->events, MARK_STARTS | MARK_STOPS);

	return (struct record){ .type = RECORD_EVENT,
				.event = {
					.id = tap->event,
					.flags = is_triggered ? EVENT_TRIGGERED : 0,
					.call_graph = sampling->call_graph,
					.stack_bytes = tap->attr.sample_stack_user,
				} };
}

static bool describe_sampled(const struct sampling *sampling, const struct tap *tap,
			     struct pipeline *pipeline, const struct listener *listener,
			     struct error *err)
{
	const struct event *event = &sampling->events.at[tap->event];
	const struct perf_event_attr *attr = &tap->attr;
	bool is_denied = attr->exclude_kernel && !event->no_kernel;
	struct record record = event_record(sampling, tap);

	record.event.name = event->name;
	record.event.unit = event->kind->counts_time ? UNIT_NS : UNIT_COUNT;
	record.event.period = attr->freq ? 0 : attr->sample_period;
	record.event.frequency = sampling->period ? 0 : sampling->frequency;
	record.event.flags |= (attr->exclude_kernel ? EVENT_NO_KERNEL : 0) |
			      (attr->exclude_user ? EVENT_NO_USER : 0) |
			      (is_denied ? EVENT_KERNEL_DENIED : 0);
	if (attr->exclude_kernel && event->kind->is_kernel_only)
		tell_warning(listener,
			     "%s happens only in the kernel, which is not being sampled%s",
			     event->name, is_denied ? "; that takes root" : "");
	return pipeline_record(pipeline, &record, err);
}

static bool describe_waits(const struct taps *taps, const struct tap *tap,
			   struct pipeline *pipeline, const struct listener *listener,
			   struct error *err)
{
	struct record blocked = event_record(taps->sampling, tap), ready;
	const char *lack =
		!tap->attr.exclude_kernel ?
			NULL :
			"without root, the stacks of blocked threads are sampled and have no kernel frames, and a thread that is preempted has no stack";

	blocked.event.unit = UNIT_NS;
	event_set_waiting(&blocked.event, STATE_BLOCKED);
	ready = blocked;
	ready.event.id++;
	event_set_waiting(&ready.event, STATE_READY);
	if (lack)
		tell_note(listener, "%s", lack);
	return pipeline_record(pipeline, &blocked, err) && pipeline_record(pipeline, &ready, err) &&
	       (!lack || (pipeline_caveat(pipeline, OFF_CPU_EVENT, lack, err) &&
			  pipeline_caveat(pipeline, CPU_WAIT_EVENT, lack, err)));
}

bool setup_describe(const struct taps *taps, struct pipeline *pipeline,
		    const struct listener *listener, struct error *err)
{
	struct record stream = { .type = RECORD_STREAM,
				 .stream = { .source = "perf",
					     .big_endian = BYTE_ORDER == BIG_ENDIAN,
					     .pointer_size = sizeof(void *),
					     .long_size = sizeof(long) } };

	if (!pipeline_record(pipeline, &stream, err))
		return false;
	vec_each (tap, taps) {
		if (tap->role == TAP_SAMPLES &&
		    !describe_sampled(taps->sampling, tap, pipeline, listener, err))
			return false;
		if (tap->role == TAP_SWITCHES &&
		    !describe_waits(taps, tap, pipeline, listener, err))
			return false;
	}
	return true;
}
