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
		if (!sampling_define_event(sampling, sink, event, err))
			return false;
	}
	return true;
}
