#include "reader/profile/summary.h"

#include "base/units.h"

void summaries_free(struct mark_summaries *summaries)
{
	open_spans_free(&summaries->open);
	vec_each (summary, &summaries->by_event) {
		vec_free(&summary->runs);
		map_free(&summary->run_places);
		map_free(&summary->spans.counts);
	}
	vec_free(&summaries->by_event);
}

static struct run_summary *run_of(struct marker_summary *summary, uint64_t run)
{
	size_t place = map_get(&summary->run_places, run, 0);

	if (place)
		return &summary->runs.at[place - 1];
	if (!vec_push(&summary->runs, (struct run_summary){}) ||
	    !map_put(&summary->run_places, run, 0, summary->runs.len))
		return NULL;
	return vec_last(&summary->runs);
}

static bool end_span(struct marker_summary *summary, struct run_summary *run,
		     struct span_stack *open, const struct mark *mark, uint64_t call)
{
	enum span_ending ending;
	struct open_span span;
	uint64_t duration;

	while ((ending = span_stack_end(open, mark, call, &span)) == SPAN_LEFT)
		continue;
	if (ending == SPAN_STRAY) {
		summary->stray_ends++;
		return true;
	}
	duration = mark->time - MIN(span.start, mark->time);
	run->spans++;
	run->span_ns += duration;
	run->span_squares += (double)duration * (double)duration;
	return histogram_add(&summary->spans, duration);
}

static void add_reading(struct marker_summary *summary, uint64_t time, int64_t value)
{
	summary->least = summary->readings ? MIN(summary->least, value) : value;
	summary->most = summary->readings++ ? MAX(summary->most, value) : value;
	summary->sum += (double)value;
	if (time >= summary->last_time) {
		summary->last_time = time;
		summary->last = value;
	}
}

bool summaries_add(struct mark_summaries *summaries, const struct trace *trace,
		   const struct mark *mark)
{
	const struct trace_event *event = &trace->events.at[mark->event];
	enum marker_kind kind = event->marker.kind;
	uint32_t name = kind == MARKER_END ? event->span : event->namesake;
	struct marker_summary *summary;
	struct run_summary *run;
	struct span_stack *open;
	uint64_t call;

	if (!vec_extend(&summaries->by_event, name + 1))
		return false;
	summary = &summaries->by_event.at[name];
	run = run_of(summary, mark->thread->run);
	if (!run)
		return false;
	summary->hits += kind != MARKER_END;
	run->hits += kind != MARKER_END;
	if (kind == MARKER_COUNTER && mark->types[0] == TYPE_INT64)
		add_reading(summary, mark->time, (int64_t)mark->values[0].integer);
	if (kind != MARKER_BEGIN && kind != MARKER_END)
		return true;
	open = open_spans_of(&summaries->open, mark, name);
	call = mark_call(trace, mark);
	summary->begins += kind == MARKER_BEGIN;
	return open &&
	       (kind == MARKER_BEGIN ?
			vec_push(open, (struct open_span){ .start = mark->time, .call = call }) :
			end_span(summary, run, open, mark, call));
}

bool summaries_settle(struct mark_summaries *summaries, const struct trace *trace)
{
	if (!vec_extend(&summaries->by_event, trace->events.len))
		return false;
	vec_each (event, &trace->events)
		if (event_is_marker(event) && event->namesake == event->record.id &&
		    (event->marker.kind != MARKER_END || event->span == event->namesake))
			summaries->by_event.at[event->namesake].event = event;
	return true;
}

void summaries_tell_unpaired(const struct mark_summaries *summaries, const struct listener *to)
{
	const struct trace_event *most = NULL;
	uint64_t all = 0, highest = 0;

	vec_each (summary, &summaries->by_event) {
		uint64_t left = summary->begins - summary->spans.count;

		if (!summary->event || !(summary->event->record.flags & EVENT_CALLS))
			continue;
		all += left;
		most = left > highest ? summary->event : most;
		highest = MAX(highest, left);
	}
	if (most)
		tell_warning(
			to,
			"no return was seen for %s probed call%s (%s of %s), whose time is in no span",
			say_count(all).text, plural(all), say_count(highest).text,
			most->record.name);
}

const struct marker_summary *summaries_find(const struct mark_summaries *summaries,
					    const char *name)
{
	vec_each (summary, &summaries->by_event)
		if (summary->event && streq(summary->event->record.name, name))
			return summary;
	return NULL;
}
