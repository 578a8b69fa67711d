#include "recorder/sources/source.h"

bool sampling_define_event(const struct sampling *sampling, struct sink *sink,
			   struct event_record event, struct error *err)
{
	event.call_graph = sampling->call_graph;
	if (events_have_action(&sampling->events, MARK_STARTS | MARK_STOPS))
		event.flags |= EVENT_TRIGGERED;
	return sink_record(sink, &(struct record){ .type = RECORD_EVENT, .event = event }, err);
}

bool sampling_define_waits(const struct sampling *sampling, struct sink *sink, uint64_t stack_bytes,
			   struct error *err)
{
	for (enum thread_state state = STATE_BLOCKED; sampling->off_cpu && state <= STATE_READY;
	     state++) {
		struct event_record event = { .id = sampling_wait_event(sampling, state),
					      .unit = UNIT_NS,
					      .stack_bytes = stack_bytes };

		event_set_waiting(&event, state);
		if (state == STATE_BLOCKED)
			event_allow_causes(&event);
		sink->has_causes = true;
		if (!sampling_define_event(sampling, sink, event, err))
			return false;
	}
	return true;
}

bool sampling_define_clocks(const struct sampling *sampling, struct pipeline *pipeline,
			    enum sampler usual, struct error *err)
{
	struct path caveat = path_printf(
		"sampled with %s, so time in the kernel is counted in the code that entered it",
		usual == SAMPLER_AGENT ? "the agent" : "ptrace");

	if (!pipeline_stream(pipeline, 0, usual == SAMPLER_AGENT ? "agent" : "ptrace", err))
		return false;
	for (size_t i = 0; i < sampling->events.len; i++) {
		struct event_record event = { .id = i,
					      .name = sampling->events.at[i].name,
					      .unit = UNIT_NS,
					      .period = sampling_period(sampling),
					      .frequency =
						      sampling->period ? 0 : sampling->frequency,
					      .stack_bytes = sampling_stack_bytes(sampling) };

		attributes_put(&event.attributes, ATTRIBUTE_SAMPLER, usual);
		if (!sampling_define_event(sampling, &pipeline->sink, event, err))
			return false;
	}
	return sampling_define_waits(sampling, &pipeline->sink, sampling_stack_bytes(sampling),
				     err) &&
	       pipeline_caveat(pipeline, "", caveat.text, err);
}

bool sources_add(struct event_sources *sources, struct event_source *source, struct error *err)
{
	if (!source || vec_push(sources, source))
		return source;
	source->ops->free(source);
	return fail_memory(err);
}
