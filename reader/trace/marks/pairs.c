#include "reader/trace/marks/pairs.h"

#include "base/io.h"

/*
 * Where spans do not nest, a beginning gives up the one before it. That is the safer rule: a
 * program that fails between its start and its done leaves a beginning that no later end may take.
 */
static const struct convention {
	const char *begin, *end;
	bool nests;
} conventions[] = {
	{ .begin = "_start", .end = "_done" },
	{ .begin = "_start", .end = "_end" },
	{ .begin = "_start", .end = "_finish" },
	{ .begin = "_start", .end = "_stop" },
	{ .begin = "_begin", .end = "_end", .nests = true },
	{ .begin = "_entry", .end = "_return", .nests = true },
	{ .begin = "_entry", .end = "_exit", .nests = true },
	{ .begin = "_enter", .end = "_exit", .nests = true },
	{ .begin = "", .end = "__return", .nests = true }, /* saved probes */
};

/* The first of that name. */
static struct trace_event *find_marker(struct trace *trace, const char *name)
{
	uintptr_t pooled = (uintptr_t)pool_string(&trace->strings, name);
	size_t id = map_get(&trace->marker_by_name, pooled, 0);

	return id ? &trace->events.at[id - 1] : NULL;
}

static bool is_free(const struct trace_event *event)
{
	return event && event_is_marker(event) && event->namesake == event->record.id &&
	       event->marker.kind == MARKER_PLAIN && !event->pairing.name;
}

static bool pair_by_name(struct trace *trace, struct trace_event *begin, bool is_whole)
{
	const char *name = begin->record.name;
	const struct convention *rule = NULL;
	struct trace_event *end = NULL;
	size_t stem = 0;

	for (size_t i = 0; i < ARRAY_SIZE(conventions) && !end; i++) {
		const struct convention *each = &conventions[i];
		size_t len = strlen(name) - strlen(each->begin);

		if (!ends_with(name, each->begin))
			continue;
		end = find_marker(trace, path_printf("%.*s%s", (int)len, name, each->end).text);
		end = is_free(end) ? end : NULL;
		if (end || (!is_whole && !rule && *each->begin)) {
			rule = each;
			stem = len;
		}
	}
	if (!rule)
		return true;
	stem -= stem && name[stem - 1] == '_';
	begin->pairing = (struct marker_pairing){
		.name = pool_string(&trace->strings, path_printf("%.*s", (int)stem, name).text),
		.role = MARKER_BEGIN,
		.span = begin->record.id,
		.nests = rule->nests
	};
	if (end) {
		end->pairing = begin->pairing;
		end->pairing.role = MARKER_END;
	}
	return begin->pairing.name;
}

/* Of a span's own two markers, the pair takes one and leaves the other with nothing to do. */
static void pair_as_asked(struct trace *trace, const struct span_filter *asked)
{
	const struct trace_event *begin = find_marker(trace, asked->begin);
	const struct trace_event *end = find_marker(trace, asked->end);
	bool begins_spans = false, ends_spans = false;

	if (!begin)
		return;
	vec_each (event, &trace->events) {
		begins_spans |=
			event->namesake == begin->namesake && event->marker.kind != MARKER_END;
		ends_spans |=
			end && event->namesake == end->namesake && event->marker.kind == MARKER_END;
	}
	vec_each (event, &trace->events) {
		bool is_end = event->marker.kind == MARKER_END;
		struct marker_pairing pairing = { .name = asked->name,
						  .span = begin->namesake,
						  .is_asked_for = true };

		if (!event_is_marker(event))
			continue;
		if (event->namesake == begin->namesake && !(is_end && begins_spans))
			pairing.role = MARKER_BEGIN;
		else if (end && event->namesake == end->namesake && is_end == ends_spans)
			pairing.role = MARKER_END;
		else if (event->span != begin->namesake && (!end || event->namesake != end->span))
			continue;
		event->pairing = pairing;
	}
}

bool trace_pair_markers(struct trace *trace, const struct span_filter *asked, bool is_whole)
{
	vec_each (event, &trace->events)
		event->pairing = (struct marker_pairing){};
	if (asked->begin)
		pair_as_asked(trace, asked);
	vec_each (event, &trace->events)
		if (is_free(event) && !pair_by_name(trace, event, is_whole))
			return false;
	vec_each (event, &trace->events) {
		const struct marker_pairing *first = &trace->events.at[event->namesake].pairing;

		if (event_is_marker(event) && event->marker.kind == MARKER_PLAIN &&
		    !first->is_asked_for)
			event->pairing = *first;
	}
	return true;
}

void trace_unpair_markers(struct trace *trace, uint32_t span)
{
	vec_each (event, &trace->events)
		if (event->pairing.span == span)
			event->pairing = (struct marker_pairing){};
}
