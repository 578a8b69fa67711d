#include "recorder/sources/perf/probe_hits.h"

#define MOST_STATED_AT_ONCE 16

void probe_hits_free(struct probe_hits *hits)
{
	call_table_free(&hits->calls);
	vec_free(&hits->waiting);
	buffer_free(&hits->bodies);
}

static bool state_one(struct probe_hits *hits, struct probe_event *event, struct error *err)
{
	struct record record = { .type = RECORD_EVENT,
				 .event = { .id = event->marker.event,
					    .stream = PROBE_STREAM,
					    .name = event->name,
					    .unit = UNIT_COUNT,
					    .period = 1,
					    .flags = EVENT_MARKER } };

	if (event->is_stated)
		return true;
	event->is_stated = true;
	record.event.flags |= probe_event_is_span(event) ? EVENT_CALLS : 0;
	record.event.call_graph =
		event->actions & MARK_TAKES_STACK ? CALL_GRAPH_DWARF : CALL_GRAPH_NONE;
	return pipeline_record(hits->pipeline, &record, err) &&
	       pipeline_record(hits->pipeline,
			       &(struct record){ .type = RECORD_MARKER, .marker = event->marker },
			       err);
}

/* A reader pairs a return with an entry that it knows already. */
static bool state(struct probe_hits *hits, struct probe_event *event, struct error *err)
{
	return event->is_stated || ((!event->entry || state_one(hits, event->entry, err)) &&
				    state_one(hits, event, err));
}

bool probe_hits_start(struct probe_hits *hits, struct error *err)
{
	if (!hits->plan->events.len)
		return true;
	if (!pipeline_stream(hits->pipeline, PROBE_STREAM, PROBE_SOURCE, err))
		return false;
	vec_each (event, &hits->plan->events)
		if (hits->plan->events.len <= MOST_STATED_AT_ONCE && !state(hits, *event, err))
			return false;
	return true;
}

bool probe_hits_note_gap(struct probe_hits *hits, struct range gap, struct error *err)
{
	if (hits->plan->has_spans)
		call_table_note_gap(&hits->calls, gap.end);
	return sink_gap(&hits->pipeline->sink, gap, err);
}

bool probe_hits_lose(struct probe_hits *hits, struct probe_event *event, uint64_t time,
		     uint64_t count, struct error *err)
{
	struct loss_record loss = { .kind = LOSS_SAMPLES,
				    .event = event->marker.event,
				    .count = count };

	return !count ||
	       (state(hits, event, err) && sink_loss(&hits->pipeline->sink, time, loss, err));
}

bool probe_hits_count_misses(struct probe_hits *hits, uint64_t time, struct error *err)
{
	const struct tracefs *tracefs = &hits->plan->tracefs;
	AUTO(buffer_free) struct buffer profile = {};
	char *rest = NULL;

	vec_each (point, &hits->plan->points) {
		unsigned number;
		uint64_t misses;

		if (!point->in_kernel)
			continue;
		if (!profile.len &&
		    read_file(tracefs_path(tracefs, "kprobe_profile").text, &profile))
			rest = (char *)profile.at;
		if (!tracefs_next_kprobe(tracefs, &rest, &number, &misses) ||
		    number != point->kernel_event)
			continue;
		if (!probe_hits_lose(hits, point->event->entry ?: point->event, time,
				     misses - point->missed, err))
			return false;
		point->missed = misses;
	}
	return !profile.failed || fail_memory(err);
}

static bool write_batch(struct probe_hits *hits, struct error *err)
{
	struct cursor bodies = cursor_over(hits->bodies.at, hits->bodies.len);
	struct mark_batch *batch;

	if (!hits->waiting.len)
		return true;
	batch = sink_begin_marks(&hits->pipeline->sink,
				 bodies.left + hits->waiting.len * sizeof(struct mark_head), err);
	if (!batch)
		return false;
	vec_each (hit, &hits->waiting)
		batch_put(batch, hit->event->marker.event, hit->event->marker.types, hit->time,
			  cursor_take(&bodies, hit->size));
	hits->waiting.len = hits->bodies.len = 0;
	return sink_end_marks(&hits->pipeline->sink, &hits->thread, err);
}

bool probe_hits_flush(struct probe_hits *hits, uint64_t time, struct error *err)
{
	for (size_t i = 0; hits->has_too_deep && i < hits->plan->events.len; i++) {
		struct probe_event *event = hits->plan->events.at[i];

		if (!probe_hits_lose(hits, event, time, event->too_deep, err))
			return false;
		event->too_deep = 0;
	}
	hits->has_too_deep = false;
	call_table_advance(&hits->calls, time);
	return write_batch(hits, err);
}

static bool join_batch(struct probe_hits *hits, const struct thread_record *thread,
		       struct error *err)
{
	if (hits->waiting.len && hits->thread.tid == thread->tid &&
	    streq(hits->comm, thread->comm) &&
	    hits->bodies.len + hits->waiting.len * sizeof(struct mark_head) < MARK_BLOCK_SIZE)
		return true;
	if (!write_batch(hits, err))
		return false;
	snprintf(hits->comm, sizeof(hits->comm), "%s", thread->comm);
	hits->thread = *thread;
	hits->thread.comm = hits->comm;
	return true;
}

bool probe_hits_take(struct probe_hits *hits, const struct kernel_event *from,
		     struct capture *capture, struct cursor raw, struct error *err)
{
	struct thread_record thread;
	struct probe_event *event;
	struct probe_hit hit;
	unsigned trigger;
	size_t before;

	if (!probe_hit_parse(&hit, hits->plan, from, raw, capture->tid, capture->time))
		return fail(err, "the kernel gave a malformed sample of a probe");
	event = hit.event;
	trigger = hit.point ? hit.point->trigger : event->actions & (MARK_STARTS | MARK_STOPS);
	capture->has_stack &= !hit.is_lost;
	capture->event = event->marker.event;
	capture->weight = 1;
	if (!state(hits, event, err) ||
	    !pipeline_admit(hits->pipeline, capture, trigger, &thread, err))
		return false;
	/* Calls are followed also while the recording is off. */
	if (hit.point && probe_event_is_span(event) &&
	    !call_table_follow(&hits->calls, &hit, capture->tid, capture->time))
		return fail_memory(err);
	if (!thread.comm)
		return true;
	event->too_deep += hit.is_too_deep;
	hits->has_too_deep |= hit.is_too_deep;
	if (event->actions & MARK_SWITCHES_FILE)
		hits->pipeline->sink.wants_new_file = true;
	if (hit.is_lost)
		return probe_hits_lose(hits, event, capture->time, 1, err);
	if (!join_batch(hits, &thread, err))
		return false;
	before = hits->bodies.len;
	if (!probe_hit_put(&hit, &hits->bodies)) {
		hits->bodies.len = before;
		return probe_hits_lose(hits, event, capture->time, 1, err);
	}
	return (!hits->bodies.failed &&
		vec_push(&hits->waiting,
			 (struct waiting_hit){ .event = event,
					       .time = capture->time,
					       .size = hits->bodies.len - before })) ||
	       fail_memory(err);
}
