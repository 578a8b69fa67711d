/* Decides which streams, events and objects of the inputs of a merge are one and the same. */
#include <inttypes.h>
#include <stdarg.h>

#include "reader/trace/merge/plan.h"

/* What definitions have in common exactly if they are the same. 0 when out of memory. */
static PRINTF(2, 3) uintptr_t make_key(struct plan *plan, const char *format, ...)
{
	AUTO_FREE char *text = NULL;
	va_list args;

	va_start(args, format);
	if (vasprintf(&text, format, args) < 0)
		text = NULL;
	va_end(args);
	return text ? (uintptr_t)pool_string(&plan->strings, text) : 0;
}

static bool is_same_stream(const struct stream_record *a, const struct stream_record *b)
{
	return streq(a->source, b->source) && a->big_endian == b->big_endian &&
	       a->pointer_size == b->pointer_size && a->long_size == b->long_size;
}

static const struct stream_record *find_stream(const struct plan *plan,
					       const struct stream_record *like)
{
	vec_each (stream, &plan->streams)
		if (is_same_stream(stream, like))
			return stream;
	return NULL;
}

static bool add_streams(struct plan *plan, const struct part *part, struct error *err)
{
	vec_each (stream, &part->streams) {
		if (find_stream(plan, stream))
			continue;
		/* A reader takes all payloads of tracepoints to have one layout. */
		vec_each (other, &plan->streams)
			if (streq(stream->source, PROBE_SOURCE) &&
			    streq(other->source, PROBE_SOURCE))
				return fail(err,
					    "%s has probes from a machine of another byte order or "
					    "word size, which cannot be merged",
					    part->trace.input.name);
		if (!vec_push(&plan->streams, *stream))
			return fail_memory(err);
		vec_last(&plan->streams)->id = plan->streams.len - 1;
	}
	return true;
}

static uint64_t stream_of(const struct plan *plan, const struct part *part, uint64_t id)
{
	vec_each (stream, &part->streams)
		if (stream->id == id)
			return find_stream(plan, stream)->id;
	return 0;
}

static void join_event(struct event_record *whole, const struct event_record *part)
{
	whole->flags |= part->flags;
	if (whole->period != part->period || whole->frequency != part->frequency) {
		whole->flags |= EVENT_MIXED;
		whole->period = MIN(whole->period ?: part->period, part->period ?: whole->period);
		whole->frequency = MAX(whole->frequency, part->frequency);
	}
	/* A trace that tells of no sampler must not get the usual one of another. */
	if (whole->attributes.values[ATTRIBUTE_SAMPLER] !=
	    part->attributes.values[ATTRIBUTE_SAMPLER])
		attributes_put(&whole->attributes, ATTRIBUTE_SAMPLER, SAMPLER_UNTOLD);
	attributes_fill(&whole->attributes, &part->attributes);
	whole->call_graph = MAX(whole->call_graph, part->call_graph);
	whole->stack_bytes = MAX(whole->stack_bytes, part->stack_bytes);
}

static uintptr_t event_key(struct plan *plan, const struct trace_event *event)
{
	const struct marker_record *marker = &event->marker;

	if (!event_is_marker(event))
		return make_key(plan, "%" PRIu64 " %s", event->record.unit, event->record.name);
	return make_key(plan, "m%" PRIu64 " %s\n%s\n%s\n%s\n%s", marker->kind, event->record.name,
			marker->types, marker->names, marker->counters, marker->format);
}

static bool add_caveat(struct plan *plan, const char *event, const char *text)
{
	uintptr_t key = text ? make_key(plan, "%s\n%s", event, text) : 0;

	return key &&
	       (map_get(&plan->by_key, key, RECORD_CAVEAT) ||
		(vec_push(&plan->caveats, (struct caveat_record){ .event = event, .text = text }) &&
		 map_put(&plan->by_key, key, RECORD_CAVEAT, 1)));
}

static bool add_event(struct plan *plan, struct part *part, const struct trace_event *event)
{
	uintptr_t key = event_key(plan, event);
	size_t known = map_get(&plan->by_key, key, RECORD_EVENT);
	struct planned_event *planned;

	if (!known) {
		struct planned_event fresh = { .record = event->record, .marker = event->marker };

		if (event_is_snapshot(event))
			fresh.record.name =
				event->heap == HEAP_EVENT_PEAK ? KEPT_EVENT : GONE_EVENT;
		fresh.record.id = fresh.marker.event = plan->events.len;
		fresh.record.stream = stream_of(plan, part, event->record.stream);
		if (!key || !vec_push(&plan->events, fresh) ||
		    !map_put(&plan->by_key, key, RECORD_EVENT, known = plan->events.len))
			return false;
	}
	planned = &plan->events.at[known - 1];
	if (!planned->record.call_graph != !event->record.call_graph &&
	    !add_caveat(plan, event->record.name,
			"some of the traces have no stacks, so totals are too low"))
		return false;
	join_event(&planned->record, &event->record);
	planned->parts += planned->last_part != part;
	planned->last_part = part;
	part->events.at[event->record.id] = known;
	return true;
}

static bool add_events(struct plan *plan, bool markers)
{
	vec_each (part, &plan->parts) {
		if (!vec_extend(&(*part)->events, (*part)->trace.events.len))
			return false;
		vec_each (event, &(*part)->trace.events)
			if (event->record.name && event_is_marker(event) == markers &&
			    !add_event(plan, *part, event))
				return false;
	}
	return true;
}

/* A marker is defined by its first hit, so one that a trace lacks was not left out of it. */
static void flag_partial_events(struct plan *plan)
{
	size_t parts = 0;

	vec_each (part, &plan->parts)
		parts += (*part)->trace.span.first != 0;
	vec_each (event, &plan->events)
		if (!event->marker.format && event->parts < parts)
			event->record.flags |= EVENT_PARTIAL;
}

/*
 * Whether equal records mean equal code in any recording. The kernel's do not: what it compiles
 * while it runs lies at other addresses after each boot.
 */
static bool has_identity(const struct object_record *object)
{
	const struct identity *identity = &object->identity;

	if (object->kind != OBJECT_FILE && object->kind != OBJECT_VDSO)
		return false;
	return identity->cookies.build_id.len ||
	       (identity->cookies.content.len && !(object->flags & OBJECT_UNPROVEN));
}

/* Copies of a file on two hosts have their own mtimes, which equal contents make irrelevant. */
static uintptr_t identity_key(struct plan *plan, const struct object_record *object)
{
	const struct identity *identity = &object->identity;

	return make_key(plan, "%" PRIu64 " %" PRIu64 " %" PRIu64 " %" PRId64 " %s %s %s",
			object->kind, object->flags & ~(uint64_t)OBJECT_STORED, identity->size,
			identity->cookies.content.len ? 0 : identity->mtime_ns,
			cookie_hex(&identity->cookies.build_id).text,
			cookie_hex(&identity->cookies.content).text, object->path);
}

/* Pieces of one recording have the same ids, though the hashes may come only in a later one. */
static bool add_object(struct plan *plan, struct part *part, const struct object_record *object)
{
	uintptr_t own = make_key(plan, "r%" PRIu32 " %" PRIu64 " %d %s %s", part->recording,
				 object->id, !(object->flags & OBJECT_EMBEDDED),
				 cookie_hex(&object->identity.cookies.build_id).text, object->path);
	uintptr_t shared = has_identity(object) ? identity_key(plan, object) : own;
	size_t id = map_get(&plan->by_key, own, RECORD_OBJECT) ?:
			    map_get(&plan->by_key, shared, RECORD_OBJECT);
	struct object_record *known;
	uint64_t stored = object->flags & OBJECT_STORED;

	if (!own || !shared)
		return false;
	if (!id || cookie_contradicts(&plan->objects.at[id - 1].identity.cookies.content,
				      &object->identity.cookies.content)) {
		if (!vec_push(&plan->objects, *object))
			return false;
		id = plan->objects.len;
	}
	known = &plan->objects.at[id - 1];
	if (!known->identity.cookies.content.len && object->identity.cookies.content.len)
		*known = *object;
	known->id = id;
	known->flags |= stored;
	return map_put(&plan->by_key, own, RECORD_OBJECT, id) &&
	       map_put(&plan->by_key, shared, RECORD_OBJECT, id) &&
	       map_put(&part->objects, object->id, 0, id);
}

bool plan_definitions(struct plan *plan, struct error *err)
{
	vec_each (part, &plan->parts) {
		if (!add_streams(plan, *part, err))
			return false;
		vec_each (binary, &(*part)->trace.binaries)
			if ((*binary)->record.id != NO_OBJECT &&
			    !add_object(plan, *part, &(*binary)->record))
				return fail_memory(err);
		vec_each (caveat, &(*part)->trace.caveats)
			if (!add_caveat(plan, caveat->event, caveat->text))
				return fail_memory(err);
	}
	/* Sampled events have the lowest ids. */
	if (!add_events(plan, false) || !add_events(plan, true))
		return fail_memory(err);
	flag_partial_events(plan);
	return true;
}
