#include "reader/profile/summary.h"

#include <math.h>

#include "base/units.h"

/* A step is known by a value's first 8 bits, and by how many follow them. */
#define KEPT_BITS 8
#define STEPS_AN_OCTAVE (1 << (KEPT_BITS - 1))
/* Of the spans of a pair that was made by its names: so many ends may lack a beginning. */
#define STRAY_PART 10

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

static struct run_summary *run_of(struct marker_summary *summary, uint64_t run)
{
	size_t place =
		map_intern(&summary->run_places, run, 0, &summary->runs, (struct run_summary){});

	return place ? &summary->runs.at[place - 1] : NULL;
}

/* It is at the start of `room`, which is overwritten. NULL when out of memory. */
static struct mark *copy_mark(const struct trace *trace, const struct mark *mark, bool with_thread,
			      struct buffer *room)
{
	const char *types = trace->events.at[mark->event].marker.types;
	struct mark_copy {
		struct mark mark;
		struct thread_record thread;
		union mark_value values[];
	} * copy;
	size_t count = 0, size = with_thread ? strlen(mark->thread->comm) + 1 : 0;
	char *text;

	for (; types[count]; count++)
		size += types[count] == TYPE_STRING ? mark->values[count].text.len : 0;
	size += sizeof(*copy) + count * sizeof(*copy->values);
	copy = (void *)(size <= room->cap ? room->at : buffer_room(room, size));
	if (!copy)
		return NULL;
	copy->mark = (struct mark){
		.time = mark->time, .event = mark->event, .types = types, .values = copy->values
	};
	text = (char *)&copy->values[count];
	for (size_t i = 0; i < count; i++) {
		copy->values[i] = mark->values[i];
		if (types[i] == TYPE_STRING && mark->values[i].text.len) {
			copy->values[i].text.at = text;
			text = mempcpy(text, mark->values[i].text.at, mark->values[i].text.len);
		}
	}
	if (with_thread) {
		copy->thread = (struct thread_record){ .pid = mark->thread->pid,
						       .tid = mark->thread->tid,
						       .run = mark->thread->run,
						       .comm = text };
		stpcpy(text, mark->thread->comm);
		copy->mark.thread = &copy->thread;
	}
	return &copy->mark;
}

static void slow_span_free(struct slow_span *slow)
{
	free(slow->begin);
	free(slow->end);
}

/* Of two that took the same time, the earlier. */
static bool is_slower(uint64_t ns, uint64_t start, const struct slow_span *other)
{
	return ns > other->ns || (ns == other->ns && start < other->begin->time);
}

static bool keep_if_slow(struct marker_summary *summary, const struct trace *trace,
			 const struct open_span *span, const struct mark *end, uint64_t ns)
{
	struct slow_span slow = { .ns = ns };
	size_t at = summary->slowest.len;

	if (at == SLOWEST_SPANS) {
		if (!is_slower(ns, span->start, vec_last(&summary->slowest)))
			return true;
		slow_span_free(vec_last(&summary->slowest));
		at = --summary->slowest.len;
	}
	slow.begin =
		copy_mark(trace, (const struct mark *)span->room.at, false, &(struct buffer){});
	slow.end = copy_mark(trace, end, true, &(struct buffer){});
	if (!slow.begin || !slow.end || !vec_push(&summary->slowest, slow)) {
		slow_span_free(&slow);
		return false;
	}
	for (; at && is_slower(ns, span->start, &summary->slowest.at[at - 1]); at--)
		summary->slowest.at[at] = summary->slowest.at[at - 1];
	summary->slowest.at[at] = slow;
	return true;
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

static struct value_summary *value_of(struct mark_summaries *summaries, uint32_t event,
				      const char *value)
{
	struct marker_summary *summary = &summaries->by_event.at[event];
	size_t place = map_intern(&summaries->value_places, event, (uintptr_t)value,
				  &summary->values, (struct value_summary){ .value = value });

	return place ? &summary->values.at[place - 1] : NULL;
}

static bool add_hit(struct mark_summaries *summaries, const struct trace_event *event,
		    const struct mark *mark, const char *field)
{
	struct marker_summary *summary = &summaries->by_event.at[event->namesake];
	struct run_summary *run = run_of(summary, mark->thread->run);
	struct value_summary *value = field ? value_of(summaries, event->namesake, field) : NULL;

	if (!run || (field && !value))
		return false;
	summary->hits++;
	run->hits++;
	if (value)
		value->hits++;
	if (event->marker.kind == MARKER_COUNTER && mark->types[0] == TYPE_INT64)
		add_reading(summary, mark->time, (int64_t)mark->values[0].integer);
	return true;
}

/* `field` is that of the end, which counts if the beginning has none. */
static bool end_span(struct mark_summaries *summaries, const struct trace *trace,
		     const struct open_span *span, const struct mark *end, const char *field)
{
	struct marker_summary *summary = &summaries->by_event.at[span->name];
	struct run_summary *run = run_of(summary, end->thread->run);
	uint64_t duration = end->time - MIN(span->start, end->time);

	if (!run)
		return false;
	run->spans++;
	run->span_ns += duration;
	run->span_squares += (double)duration * (double)duration;
	if (span->label || field) {
		struct value_summary *value = value_of(summaries, span->name, span->label ?: field);

		if (!value)
			return false;
		value->hits += !span->label;
		value->spans++;
		value->span_ns += duration;
		value->longest = MAX(value->longest, duration);
	}
	return histogram_add(&summary->spans, duration) &&
	       keep_if_slow(summary, trace, span, end, duration);
}

static bool add_to_span(struct mark_summaries *summaries, const struct trace *trace,
			const struct mark *mark, const char *field)
{
	enum marker_kind role = event_role(&trace->events.at[mark->event]);
	const struct open_span *span;
	struct marker_summary *summary;
	bool follows_loss = false;

	if (role == MARKER_BEGIN) {
		if (!open_spans_begin(&summaries->open, trace, mark, NULL) ||
		    !copy_mark(trace, mark, false, &summaries->open.last->room))
			return false;
		summaries->open.last->label = field;
		summary = &summaries->by_event.at[summaries->open.last->name];
		summary->begins++;
		summary->was_paired |= summaries->open.last->is_of_pair;
	}
	if (role != MARKER_END)
		return true;
	while ((span = open_spans_end(&summaries->open, trace, mark))) {
		if (span->is_ended)
			return end_span(summaries, trace, span, mark, field);
		follows_loss |= span->is_of_pair;
	}
	summary = &summaries->by_event.at[mark_name(trace, mark)];
	/* That says nothing against the pair, and its beginning is counted. */
	summary->stray_ends += !follows_loss;
	summary->was_paired |= !!trace->events.at[mark->event].pairing.name;
	return true;
}

bool summaries_add(struct mark_summaries *summaries, struct trace *trace,
		   const struct filter *filter, const struct mark *mark, struct error *err)
{
	const struct trace_event *event = &trace->events.at[mark->event];
	const char *field = NULL;

	summaries->fields.name = filter->field;
	if (filter->field &&
	    !mark_fields_get(&summaries->fields, trace, mark, &summaries->values, &field, err))
		return false;
	return (vec_extend(&summaries->by_event, trace->events.len) &&
		(event->marker.kind == MARKER_END || add_hit(summaries, event, mark, field)) &&
		add_to_span(summaries, trace, mark, field)) ||
	       fail_memory(err);
}

/*
 * An end that finds no beginning is rare in a true pair. Many tell of work that changes threads or
 * takes turns in one, and then the spans that were found are no better than guesses.
 */
static bool is_false_pair(const struct marker_summary *summary, const struct trace_event *event,
			  const struct filter *filter)
{
	return event->pairing.name && event->pairing.role == MARKER_BEGIN && !filter->span.name &&
	       summary->stray_ends > 1 + summary->spans.count / STRAY_PART;
}

static void forget_spans(struct marker_summary *summary)
{
	vec_each (slow, &summary->slowest)
		slow_span_free(slow);
	vec_free(&summary->slowest);
	map_free(&summary->spans.counts);
	summary->spans = (struct histogram){};
	summary->begins = summary->stray_ends = 0;
	vec_each (run, &summary->runs)
		*run = (struct run_summary){ .hits = run->hits };
	vec_each (value, &summary->values)
		*value = (struct value_summary){ .value = value->value, .hits = value->hits };
}

static int compare_values(const void *left, const void *right)
{
	const struct value_summary *a = left, *b = right;

	return COMPARE(b->span_ns, a->span_ns)	 ?:
		       COMPARE(b->hits, a->hits) ?:
						   strcmp(a->value, b->value);
}

bool summaries_settle(struct mark_summaries *summaries, struct trace *trace,
		      const struct filter *filter)
{
	if (!vec_extend(&summaries->by_event, trace->events.len) ||
	    !trace_pair_markers(trace, &filter->span, true))
		return false;
	vec_each (event, &trace->events) {
		struct marker_summary *summary = &summaries->by_event.at[event->namesake];

		if (!event_is_marker(event) || event->namesake != event->record.id)
			continue;
		if (is_false_pair(summary, event, filter))
			trace_unpair_markers(trace, event->namesake);
		if (event->marker.kind != MARKER_END || event->span == event->namesake ||
		    event_role(event) == MARKER_BEGIN)
			summary->event = event;
	}
	vec_each (summary, &summaries->by_event) {
		/* It was taken for a beginning before it was known that nothing ends it. */
		if (summary->event && !summary->event->pairing.name && summary->was_paired)
			forget_spans(summary);
		vec_sort(&summary->values, compare_values);
	}
	return true;
}

void summaries_free(struct mark_summaries *summaries)
{
	open_spans_free(&summaries->open);
	vec_each (summary, &summaries->by_event) {
		forget_spans(summary);
		vec_free(&summary->runs);
		vec_free(&summary->values);
		map_free(&summary->run_places);
	}
	vec_free(&summaries->by_event);
	mark_fields_free(&summaries->fields);
	pool_free(&summaries->values);
	map_free(&summaries->value_places);
}

void summaries_tell_unpaired(const struct mark_summaries *summaries, const struct listener *to)
{
	const struct trace_event *most = NULL;
	uint64_t all = 0, highest = 0;

	vec_each (summary, &summaries->by_event) {
		uint64_t left = summary->begins - summary->spans.count;

		if (!summary->event || !(summary->event->record.flags & EVENT_CALLS) ||
		    summary->was_paired)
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
		if (summary->event &&
		    (streq(summary->event->record.name, name) ||
		     (summary->begins && streq(event_span_name(summary->event), name))))
			return summary;
	return NULL;
}
