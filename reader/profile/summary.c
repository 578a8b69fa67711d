#include "reader/profile/summary.h"

#include <math.h>

#include "base/units.h"

/* A step is known by a value's first 8 bits, and by how many follow them. */
#define KEPT_BITS 8
#define STEPS_AN_OCTAVE (1 << (KEPT_BITS - 1))

static size_t step_of(uint64_t value)
{
	unsigned shift = MAX(bit_length(value), KEPT_BITS) - KEPT_BITS;

	return (size_t)shift * STEPS_AN_OCTAVE + (value >> shift);
}

static uint64_t middle_of(size_t step)
{
	unsigned shift = MAX(step / STEPS_AN_OCTAVE, 1) - 1;

	return ((uint64_t)(step - (size_t)shift * STEPS_AN_OCTAVE) << shift) +
	       (UINT64_C(1) << shift) / 2;
}

bool histogram_add(struct histogram *histogram, uint64_t value)
{
	struct map *counts = &histogram->counts;
	struct map_entry *entry = counts->cap ? map_probe(counts, step_of(value), 0) : NULL;

	if (entry && entry->value.number)
		entry->value.number++;
	else if (!map_put(counts, step_of(value), 0, 1))
		return false;
	histogram->least = histogram->count++ ? MIN(histogram->least, value) : value;
	histogram->most = MAX(histogram->most, value);
	histogram->sum += value;
	return true;
}

static uint64_t count_up_to(const struct histogram *histogram, size_t step)
{
	uint64_t count = 0;

	map_each (entry, &histogram->counts)
		count += entry->a <= step ? entry->value.number : 0;
	return count;
}

uint64_t histogram_quantile(const struct histogram *histogram, double fraction)
{
	uint64_t wanted = (uint64_t)ceil(fraction * (double)histogram->count);
	size_t low = step_of(histogram->least), high = step_of(histogram->most);

	if (wanted >= histogram->count)
		return histogram->most;
	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (count_up_to(histogram, middle) >= wanted)
			high = middle;
		else
			low = middle + 1;
	}
	return MIN(MAX(middle_of(low), histogram->least), histogram->most);
}

uint64_t histogram_octave(const struct histogram *histogram, unsigned bits)
{
	uint64_t count = 0;

	map_each (entry, &histogram->counts)
		count += bit_length(middle_of(entry->a)) == bits ? entry->value.number : 0;
	return count;
}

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
	size_t place =
		map_intern(&summary->run_places, run, 0, &summary->runs, (struct run_summary){});

	return place ? &summary->runs.at[place - 1] : NULL;
}

static bool end_span(struct marker_summary *summary, struct run_summary *run,
		     const struct open_span *span, uint64_t time)
{
	uint64_t duration = time - MIN(span->start, time);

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
	enum marker_kind kind = trace->events.at[mark->event].marker.kind;
	uint32_t name = mark_name(trace, mark);
	const struct open_span *span;
	struct marker_summary *summary;
	struct run_summary *run;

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
	summary->begins += kind == MARKER_BEGIN;
	if (kind != MARKER_END)
		return kind != MARKER_BEGIN ||
		       open_spans_begin(&summaries->open, trace, mark, NULL);
	while ((span = open_spans_end(&summaries->open, trace, mark)))
		if (span->is_ended)
			return end_span(summary, run, span, mark->time);
	summary->stray_ends++;
	return true;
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
		tell_warning(to, "no return was seen for %s (%s of %s), whose time is in no span",
			     say_counted(all, "probed call").text, say_count(highest).text,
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
