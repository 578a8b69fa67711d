#include "recorder/sources/perf/probe_hits.h"

#include "probe/fetcher.h"

#define MOST_STATED_AT_ONCE 16
/* As a marker's string. A tracepoint's payload is kept whole. */
#define STRING_MAX 1024
#define NULL_REACH (64 * KIB)
/* The kernel's trampoline, which takes the place of a return address, starts a page. */
#define TRAMPOLINE_ALIGNMENT 4096

void hits_free(struct probe_hits *hits)
{
	call_table_clear(&hits->open);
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

bool hits_start(struct probe_hits *hits, struct error *err)
{
	struct record stream = { .type = RECORD_STREAM,
				 .stream = { .id = PROBE_STREAM,
					     .source = PROBE_SOURCE,
					     .big_endian = BYTE_ORDER == BIG_ENDIAN,
					     .pointer_size = sizeof(void *),
					     .long_size = sizeof(long) } };

	if (!hits->plan->events.len)
		return true;
	if (!pipeline_record(hits->pipeline, &stream, err))
		return false;
	vec_each (event, &hits->plan->events)
		if (hits->plan->events.len <= MOST_STATED_AT_ONCE && !state(hits, *event, err))
			return false;
	return true;
}

bool hits_lose(struct probe_hits *hits, struct probe_event *event, uint64_t time, uint64_t count,
	       struct error *err)
{
	struct record loss = {
		.type = RECORD_LOSS,
		.time = time,
		.loss = { .kind = LOSS_SAMPLES, .event = event->marker.event, .count = count }
	};

	return !count || (state(hits, event, err) && pipeline_record(hits->pipeline, &loss, err));
}

void hits_lose_sight(struct probe_hits *hits, uint64_t until)
{
	hits->blind_until = MAX(hits->blind_until, until);
}

bool hits_count_misses(struct probe_hits *hits, uint64_t time, struct error *err)
{
	struct kprobe_misses misses = {};
	size_t next = 0;
	bool done = true;

	vec_each (point, &hits->plan->points) {
		if (!point->in_kernel || !done)
			continue;
		if (!next && !tracefs_read_misses(&hits->plan->tracefs, &misses))
			done = fail_memory(err);
		if (done && next < misses.len && misses.at[next].event == point->kernel_event) {
			done = hits_lose(hits, point->event->entry ?: point->event, time,
					 misses.at[next].count - point->missed, err);
			point->missed = misses.at[next].count;
		}
		next++;
	}
	vec_free(&misses);
	return done;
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

bool hits_flush(struct probe_hits *hits, uint64_t time, struct error *err)
{
	for (size_t i = 0; hits->has_too_deep && i < hits->plan->events.len; i++) {
		struct probe_event *event = hits->plan->events.at[i];

		if (!hits_lose(hits, event, time, event->too_deep, err))
			return false;
		event->too_deep = 0;
	}
	hits->has_too_deep = false;
	call_table_advance(&hits->open, time);
	return write_batch(hits, err);
}

/* Bodies are laid out as in marker memory. */
static void put_bytes(struct buffer *body, struct cursor bytes, uint32_t flags)
{
	uint32_t head = bytes.left | flags;

	buffer_bytes(body, &head, sizeof(head));
	buffer_bytes(body, bytes.at, bytes.left);
	buffer_bytes(body, "\0\0\0", -bytes.left % 4);
}

/* With its NUL; empty if it could not be read. */
static void put_string(struct buffer *body, struct cursor text, size_t most)
{
	size_t len = text.left ? strnlen((const char *)text.at, text.left) : 0;

	put_bytes(body, cursor_over(text.at, MIN(len, most)),
		  !text.left ? MARK_STRING_NULL :
		  len > most ? MARK_STRING_CUT :
			       0);
}

static void put_number(struct buffer *body, const struct probe_field *field, uint64_t value)
{
	uint64_t extended = sign_extend(value >> field->shift, field->bits);
	uint32_t narrow = extended;
	double real;
	float single;

	value = field->type == TYPE_INT64 ? extended : extended & UINT64_MAX >> (64 - field->bits);
	if (field->type == TYPE_DOUBLE && field->bits == 32) {
		memcpy(&single, &narrow, sizeof(single));
		real = single;
		memcpy(&value, &real, sizeof(value));
	}
	buffer_bytes(body, &value, sizeof(value));
}

/* Nothing is mapped there. The kernel's error pointers lie just below null. */
static bool is_near_null(uint64_t address)
{
	return address + NULL_REACH < 2 * NULL_REACH;
}

/*
 * False if a number could not be read. Probes exist only on the little-endian machines that
 * operands can be parsed for.
 */
static bool put_fields(struct buffer *body, const struct probe_point *point, struct cursor raw,
		       struct cursor fetched, const struct fetched_arguments *from_bpf)
{
	for (size_t i = 0; i < point->field_count; i++) {
		const struct probe_field *field = &point->fields[i];
		uint64_t value = field->origin == FIELD_TRACEFS ?
					 cursor_little_endian(&fetched, field->fetched_size) :
				 field->origin == FIELD_BPF ? from_bpf->values[i] :
							      field->constant;
		struct cursor text = raw;

		if (field->is_checked &&
		    is_near_null(cursor_native_u64(&fetched) + field->constant) && !value)
			return false;
		if (field->type != TYPE_STRING) {
			put_number(body, field, value);
		} else if (field->origin == FIELD_BPF) {
			put_string(body,
				   cursor_over(from_bpf->strings[i],
					       value <= FETCHED_STRING_SIZE ? value : 0),
				   FETCHED_STRING_SIZE - 2);
		} else { /* its length and its place in the payload; both 0 if there is none */
			cursor_take(&text, value & 0xffff);
			put_string(body, cursor_take(&text, value >> 16 & 0xffff), STRING_MAX);
		}
	}
	return true;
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

static uint64_t number_return(const struct probe_hits *hits, const struct probe_point *point,
			      struct open_calls *calls, struct cursor *fetched)
{
	uint64_t sp = cursor_native_u64(fetched);
	const struct probe_event *entry = point->event->entry;
	struct probed_call call = point->in_kernel ?
					  calls_leave_kernel(calls, entry, sp) :
					  calls_leave_user(calls, entry, sp, point->pops_arguments);

	/* Across a loss, this may be the return of a later call from the same place. */
	return call.time >= hits->blind_until ? call.number : 0;
}

static enum call_entry enter(const struct probe_point *point, struct open_calls *calls,
			     struct cursor raw, struct cursor *fetched, struct probed_call *call)
{
	cursor_take(&raw, COMMON_FIELDS_SIZE);
	call->function = cursor_little_endian(&raw, sizeof(long));
	call->frame = cursor_native_u64(fetched) + point->pushed_by_call;
	if (point->in_kernel)
		return calls_enter_kernel(calls, call);
	call->is_tail_call = cursor_native_u32(fetched) % TRAMPOLINE_ALIGNMENT == 0;
	return calls_enter_user(calls, call);
}

/* Calls are followed also while the recording is off. False when out of memory. */
static bool follow_call(struct probe_hits *hits, const struct probe_point *point,
			const struct capture *capture, struct cursor raw, struct cursor *fetched,
			struct probed_call *call, bool *is_too_deep)
{
	struct open_calls *calls = call_table_find(&hits->open, capture->tid);
	enum call_entry result;

	if (!calls)
		return false;
	if (point->event->marker.kind == MARKER_END) {
		call->number = number_return(hits, point, calls, fetched);
		return true;
	}
	*call = (struct probed_call){ .number = ++hits->calls,
				      .time = capture->time,
				      .entry = point->event };
	result = enter(point, calls, raw, fetched, call);
	*is_too_deep = result == CALL_TOO_DEEP;
	return result != CALL_NO_MEMORY;
}

/* `point` is NULL for a tracepoint. */
static bool record_hit(struct probe_hits *hits, struct probe_event *event,
		       const struct probe_point *point, struct capture *capture, struct cursor raw,
		       struct cursor fetched, struct error *err)
{
	unsigned trigger = point ? point->trigger : event->actions & (MARK_STARTS | MARK_STOPS);
	struct fetched_arguments from_bpf = {};
	struct thread_record thread;
	bool is_lost = point && point->uses_bpf &&
		       !argument_fetcher_take(hits->plan->fetcher, capture->time, capture->tid,
					      point - hits->plan->points.at, &from_bpf);
	bool is_too_deep = false;
	struct probed_call call = {};
	size_t before;

	capture->has_stack &= !is_lost;
	capture->event = event->marker.event;
	capture->weight = 1;
	if (!state(hits, event, err) ||
	    !pipeline_admit(hits->pipeline, capture, trigger, &thread, err))
		return false;
	if (point && probe_event_is_span(event) &&
	    !follow_call(hits, point, capture, raw, &fetched, &call, &is_too_deep))
		return fail_memory(err);
	if (!thread.comm)
		return true;
	event->too_deep += is_too_deep;
	hits->has_too_deep |= is_too_deep;
	if (event->actions & MARK_SWITCHES_FILE)
		hits->pipeline->sink.wants_new_file = true;
	if (is_lost)
		return hits_lose(hits, event, capture->time, 1, err);
	if (!join_batch(hits, &thread, err))
		return false;
	before = hits->bodies.len;
	if (!point) {
		put_bytes(&hits->bodies, raw, 0);
	} else if (!put_fields(&hits->bodies, point, raw, fetched, &from_bpf)) {
		hits->bodies.len = before;
		return hits_lose(hits, event, capture->time, 1, err);
	}
	if (probe_event_is_span(event))
		buffer_bytes(&hits->bodies, &call.number, sizeof(call.number));
	return (!hits->bodies.failed &&
		vec_push(&hits->waiting,
			 (struct waiting_hit){ .event = event,
					       .time = capture->time,
					       .size = hits->bodies.len - before })) ||
	       fail_memory(err);
}

bool hits_take(struct probe_hits *hits, const struct kernel_event *from, struct capture *capture,
	       struct cursor raw, struct error *err)
{
	struct cursor fetched = raw;
	uint32_t number;

	if (from->is_tracepoint)
		return record_hit(hits, from->first, NULL, capture, raw, fetched, err);
	cursor_take(&fetched, from->fields_at);
	number = cursor_native_u32(&fetched);
	if (fetched.overran || number >= hits->plan->points.len)
		return fail(err, "the kernel gave a malformed sample of a probe");
	return record_hit(hits, hits->plan->points.at[number].event, &hits->plan->points.at[number],
			  capture, raw, fetched, err);
}
