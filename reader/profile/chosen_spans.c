/* Answers questions about the spans that span_search.c has found. */
#include "reader/profile/chosen_spans.h"

#include "base/units.h"

/*
 * A thread runs at the edge of a span. So a shorter wait that reaches across one is several that
 * the recorder joined, and only its end is where it says.
 */
#define JOINED_WAITS_NS NS_PER_MS
/* Of the mean span. */
#define BRIEF_FOR_PTRACE_NS (10 * NS_PER_MS)

void chosen_spans_free(struct chosen_spans *spans)
{
	vec_each (thread, &spans->threads) {
		vec_free(&thread->pieces);
		vec_free(&thread->hits);
	}
	vec_free(&spans->threads);
	map_free(&spans->thread_places);
	pool_free(&spans->strings);
	free(spans);
}

struct path say_chosen_spans(const struct profile *profile)
{
	const struct span_filter *asked = &profile->options->filter.span;
	const struct chosen_spans *spans = profile->spans;
	struct path slower = {};

	if (asked->has_least)
		slower = path_printf(" slower than %s", say_duration((double)asked->least).text);
	return path_printf("Only within %s of %s of %s%s, which took %s",
			   say_count(spans->kept).text, say_counted(spans->count, "span").text,
			   spans->name, slower.text, say_duration((double)spans->ns).text);
}

void chosen_spans_tell_gaps(const struct profile *profile, const struct listener *to)
{
	const struct chosen_spans *spans = profile_span_filter(profile);
	const struct trace *trace = &profile->trace;

	if (spans && spans->unpaired)
		tell_warning(to, "%s of %s had no end, and what followed is left out",
			     say_counted(spans->unpaired, "beginning").text, spans->name);
	if (spans && spans->slower_than < spans->sound_least)
		tell_warning(to,
			     "a sample alone may make a span take over %s, so that ordinary ones "
			     "pass for slow; %s or more is safe",
			     say_duration((double)spans->slower_than).text,
			     say_duration((double)spans->sound_least).text);
	if (spans && event_has_intervals(&trace->wall) && streq(trace->source, "ptrace") &&
	    spans->ns < spans->kept * BRIEF_FOR_PTRACE_NS)
		tell_warning(to, "ptrace places a wait only to within a few milliseconds, so some "
				 "from between the spans count as inside, and the other way round");
	if (spans && spans->lost)
		tell_warning(to, "with %s of %s lost, some spans are missing or may be false",
			     say_counted(spans->lost, "hit").text, spans->name);
}

void chosen_spans_write_json(const struct profile *profile, struct json *json)
{
	const struct chosen_spans *spans = profile_span_filter(profile);

	if (!spans)
		return;
	json_object(json, "span");
	json_string(json, "name", spans->name);
	json_uint(json, "count", spans->count);
	json_uint(json, "kept", spans->kept);
	json_uint(json, "total_ns", spans->ns);
	json_uint(json, "unended", spans->unpaired);
	if (profile->options->filter.span.has_least || profile->options->filter.span.is_compared)
		json_uint(json, "slower_than_ns", spans->slower_than);
	if (profile->options->filter.span.is_compared) {
		json_uint(json, "ordinary", spans->counts[SPAN_ORDINARY]);
		json_uint(json, "slow", spans->counts[SPAN_SLOW]);
	}
	json_end_object(json);
}

bool chosen_spans_group(const struct context *context, enum span_speed speed, uint32_t *group)
{
	if (!context->field || *context->field != '0' + (int)speed)
		return false;
	*group = strtoul(context->field + 1, NULL, 10);
	return true;
}

static const struct span_thread *find_thread(const struct chosen_spans *spans,
					     const struct thread_record *thread)
{
	static const struct span_thread none;
	size_t place = map_get(&spans->thread_places, thread_number(thread), thread->run);

	return place ? &spans->threads.at[place - 1] : &none;
}

/*
 * At the very instant when a span begins, what looks back belongs to the time before: a sample of a
 * clock, or the end of another span. At its end, another's beginning belongs to the time after.
 */
static const struct span_piece *find_piece(const struct span_pieces *pieces, uint64_t time,
					   const struct trace_event *event)
{
	bool looks_back =
		event_is_marker(event) ? event_role(event) == MARKER_END : !event_is_heap(event);

	for (size_t i = ranges_rank(pieces, time); i-- && pieces->at[i].range.end >= time;) {
		struct range range = pieces->at[i].range;

		if (range.start == range.end ?
			    event_is_marker(event) || event_is_heap(event) :
			    (range.start < time || !looks_back) &&
				    (time < range.end || event_role(event) != MARKER_BEGIN))
			return &pieces->at[i];
	}
	return NULL;
}

bool chosen_spans_hold(const struct chosen_spans *spans, const struct thread_record *thread,
		       uint64_t time, const struct trace_event *event)
{
	return find_piece(&find_thread(spans, thread)->pieces, time, event);
}

const char *chosen_spans_field(const struct chosen_spans *spans, const struct sample *sample,
			       const struct trace_event *event)
{
	const struct span_thread *thread = find_thread(spans, sample->thread);
	const struct span_pieces *hits = &thread->hits;
	const struct span_piece *piece;

	for (size_t i = event_is_marker(event) ? ranges_rank(hits, sample->time) : 0;
	     i-- && hits->at[i].range.start == sample->time;)
		if (hits->at[i].range.end == event->namesake)
			return hits->at[i].field;
	piece = find_piece(&thread->pieces, sample->time, event);
	return piece ? piece->field : NULL;
}

/* The first that ends after that time. */
static size_t piece_after(const struct span_pieces *pieces, uint64_t time)
{
	size_t rank = ranges_rank(pieces, time);

	return rank - (rank && pieces->at[rank - 1].range.end > time);
}

bool profile_split_sample(const struct profile *profile, const struct sample *sample,
			  sample_taker *take, void *context, struct error *err)
{
	const struct span_pieces *pieces;
	struct sample part;
	uint64_t at;

	if (!profile->spans || sample->weight < JOINED_WAITS_NS ||
	    !event_has_intervals(&profile->trace.events.at[sample->event]))
		return take(context, sample, err);
	pieces = &find_thread(profile->spans, sample->thread)->pieces;
	part = *sample;
	at = sample->time - MIN(sample->weight, sample->time);
	/* The parts between spans are given too: the filter refuses them, or they have no field. */
	for (size_t i = piece_after(pieces, at);; at = part.time) {
		while (i < pieces->len && pieces->at[i].range.end <= at)
			i++;
		part.time = i == pieces->len		   ? sample->time :
			    pieces->at[i].range.start > at ? pieces->at[i].range.start :
							     pieces->at[i].range.end;
		part.time = MIN(part.time, sample->time);
		part.weight = part.time - at;
		if (!take(context, &part, err))
			return false;
		if (part.time == sample->time)
			return true;
	}
}
