#include "reader/profile/spans.h"

#include "reader/trace/runs.h"

/* The probed calls of a thread nest whatever their names, so they are all in one chain. */
#define CALLS UINT32_MAX
/* Beginnings of a pair whose ends never come must not fill the memory. */
#define DEEPEST_PAIR 4096

uint32_t mark_name(const struct trace *trace, const struct mark *mark)
{
	const struct trace_event *event = &trace->events.at[mark->event];

	if (event->pairing.name && event->pairing.role != MARKER_PLAIN)
		return event->pairing.span;
	return event->marker.kind == MARKER_END ? event->span : event->namesake;
}

static bool is_of_call(const struct trace *trace, const struct mark *mark)
{
	const struct trace_event *event = &trace->events.at[mark->event];

	return (event->record.flags & EVENT_CALLS) && !event->pairing.name;
}

static uint64_t call_number(const struct trace *trace, const struct mark *mark)
{
	size_t count = is_of_call(trace, mark) ? strlen(mark->types) : 0;

	return count && mark->types[count - 1] == TYPE_UINT64 ? mark->values[count - 1].integer : 0;
}

static struct map_entry chain_key(const struct mark *mark, uint32_t name, uint64_t call)
{
	return (struct map_entry){ .a = thread_number(mark->thread),
				   .b = mark->thread->run << 32 | (call ? CALLS : name) };
}

static const struct open_span *take_off(struct open_spans *spans, struct open_span *span)
{
	if (span->earlier)
		span->earlier->later = span->later;
	*(span->later ? &span->later->earlier : &spans->last) = span->earlier;
	span->outer = spans->spare;
	return spans->spare = span;
}

const struct open_span *open_spans_abandon(struct open_spans *spans, const struct trace *trace,
					   const struct mark *mark)
{
	const struct marker_pairing *pairing = &trace->events.at[mark->event].pairing;
	struct map_entry key = chain_key(mark, pairing->span, 0);
	struct open_span **chain, *span;

	if (!pairing->name || !(chain = map_get_pointer(&spans->chains, key.a, key.b)) ||
	    !(span = *chain) || (pairing->nests && span->depth < DEEPEST_PAIR))
		return NULL;
	*chain = span->outer;
	return take_off(spans, span);
}

bool open_spans_begin(struct open_spans *spans, const struct trace *trace, const struct mark *mark,
		      void *data)
{
	uint32_t name = mark_name(trace, mark);
	uint64_t call = call_number(trace, mark);
	struct map_entry key = chain_key(mark, name, call);
	struct open_span **chain = arena_intern(&spans->arena, &spans->chains, key.a, key.b,
						sizeof(struct open_span *));
	struct open_span *span;

	if (trace->events.at[mark->event].pairing.name)
		open_spans_abandon(spans, trace, mark);
	span = spans->spare ?: arena_alloc(&spans->arena, sizeof(*span));
	if (!span || !chain) {
		free(data);
		return false;
	}
	spans->spare = span->outer;
	free(span->data);
	*span = (struct open_span){ .name = name,
				    .start = mark->time,
				    .call = call,
				    .data = data,
				    .room = span->room,
				    .depth = *chain ? (*chain)->depth + 1 : 1,
				    .is_of_pair = trace->events.at[mark->event].pairing.name,
				    .earlier = spans->last,
				    .outer = *chain };
	if (spans->last)
		spans->last->later = span;
	*chain = spans->last = span;
	return true;
}

/* Whether a piece of a rotated recording is missing there. */
static bool crosses_hole(struct open_spans *spans, const struct trace *trace, uint64_t run,
			 struct range times)
{
	struct range all = { .start = UINT64_MAX };
	uint64_t covered = 0;

	if (run == spans->recent_run && times.start >= spans->recent_piece.start &&
	    times.end < spans->recent_piece.end)
		return false;
	vec_each (origin, &trace->origins) {
		struct range piece = { .start = origin->first, .end = origin->last };
		struct range both = range_common(piece, times);

		if (run - origin->first_run >= origin->runs)
			continue;
		covered += both.end - MIN(both.start, both.end);
		all = (struct range){ .start = MIN(all.start, piece.start),
				      .end = MAX(all.end, piece.end) };
		if (range_holds(piece, times.end)) {
			spans->recent_run = run;
			spans->recent_piece = piece;
		}
	}
	times = range_common(times, all);
	return covered + LEAST_HOLE_NS < times.end - MIN(times.start, times.end);
}

/*
 * If so, its own end may be gone, and this one another span's. Where hits of a recorded span were
 * lost, the recorder has seen to that, thread by thread.
 */
static bool crosses_loss(struct open_spans *spans, const struct trace *trace,
			 const struct open_span *span, const struct mark *end)
{
	struct range times = { .start = span->start, .end = end->time };
	size_t gaps = span->is_of_pair ? ranges_rank(&trace->hit_gaps, times.end - 1) : 0;

	if (gaps && trace->hit_gaps.at[gaps - 1].end > times.start)
		return true;
	vec_each (lost, &trace->lost_spans) {
		uint64_t quarter = (lost->last - MIN(lost->first, lost->last)) / 4;

		if (times.start <= lost->first + quarter && times.end >= lost->last - quarter)
			return true;
	}
	return trace->origins.len > 1 && crosses_hole(spans, trace, end->thread->run, times);
}

const struct open_span *open_spans_end(struct open_spans *spans, const struct trace *trace,
				       const struct mark *mark)
{
	uint32_t name = mark_name(trace, mark);
	uint64_t call = call_number(trace, mark);
	struct map_entry key = chain_key(mark, name, call);
	struct open_span **link = map_get_pointer(&spans->chains, key.a, key.b), *span;

	if (!link || (!call && is_of_call(trace, mark)))
		return NULL;
	for (; (span = *link) && span->call >= call; link = &span->outer) {
		span->is_ended = span->call == call && span->name == name;
		if (span->is_ended && !call && crosses_loss(spans, trace, span, mark)) {
			span->is_ended = false;
			*link = span->outer;
			return take_off(spans, span);
		}
		/* The idle tasks of all CPUs are one thread, whose calls do not nest. */
		if (span->is_ended || (span->call > call && mark->thread->tid)) {
			*link = span->outer;
			return take_off(spans, span);
		}
	}
	return NULL;
}

const struct open_span *open_spans_drain(struct open_spans *spans)
{
	return spans->last ? take_off(spans, spans->last) : NULL;
}

void open_spans_free(struct open_spans *spans)
{
	while (open_spans_drain(spans))
		continue;
	for (struct open_span *span = spans->spare; span; span = span->outer) {
		free(span->data);
		buffer_free(&span->room);
	}
	map_free(&spans->chains);
	arena_free(&spans->arena);
	*spans = (struct open_spans){};
}
