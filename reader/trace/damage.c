#include "reader/trace/damage.h"

#include "base/units.h"

/* After this many, damaged places are only counted. */
#define MOST_TOLD 10
#define MOST_SPANS_TOLD 4
/* Chunks that follow one another are less than this apart. */
#define ADJACENT_NS (500 * NS_PER_MS)

bool damage_take(struct trace *trace, const struct damage *damage)
{
	struct time_span span = damage->span;

	if (++trace->damaged <= MOST_TOLD)
		tell_warning(trace->listener, "%s: %s", trace->input.name, damage->cause);
	if (!damage->hides_times && !span.first)
		return true;
	if (damage->hides_times)
		trace->has_open_loss = true;
	if (!trace->lost_spans.len || span.first > vec_last(&trace->lost_spans)->last + ADJACENT_NS)
		return vec_push(&trace->lost_spans, span);
	if (vec_last(&trace->lost_spans)->first)
		time_span_add(vec_last(&trace->lost_spans), span.first);
	vec_last(&trace->lost_spans)->last = MAX(vec_last(&trace->lost_spans)->last, span.last);
	return true;
}

/*
 * The chunks of one flush cover the same times, so that one which is hidden may reach as far as the
 * next that is whole. Only samples and marks come last in a flush.
 */
void damage_pass(struct trace *trace, const struct chunk_header *header)
{
	bool ends_flush = header->type == CHUNK_SAMPLES || header->type == CHUNK_MARKS ||
			  header->type == CHUNK_INDEX;

	if (!trace->has_open_loss || !ends_flush)
		return;
	vec_last(&trace->lost_spans)->last =
		MAX(vec_last(&trace->lost_spans)->last, header->span.last);
	trace->has_open_loss = false;
}

bool damage_take_gap(struct trace *trace, struct range gap)
{
	__auto_type gaps = &trace->hit_gaps;
	size_t first = gaps->len, end;

	/* They come nearly in order. */
	while (first && gaps->at[first - 1].end >= gap.start)
		first--;
	for (end = first; end < gaps->len && gaps->at[end].start <= gap.end; end++)
		gap = (struct range){ .start = MIN(gap.start, gaps->at[end].start),
				      .end = MAX(gap.end, gaps->at[end].end) };
	if (!vec_reserve(gaps, gaps->len + 1))
		return false;
	memmove(&gaps->at[first + 1], &gaps->at[end], (gaps->len - end) * sizeof(gap));
	gaps->at[first] = gap;
	gaps->len += 1 + first - end;
	return true;
}

static struct words say_time(const struct trace *trace, uint64_t time)
{
	return say_duration((double)(time - MIN(time, trace->span.first)));
}

void damage_describe(const struct trace *trace, struct buffer *out)
{
	size_t count = MIN(trace->lost_spans.len, MOST_SPANS_TOLD);

	buffer_printf(out, "damaged in %s, and %s", say_counted(trace->damaged, "place").text,
		      count ? "some or all of what it held" : "what was there");
	for (size_t i = 0; i < count; i++) {
		struct time_span span = trace->lost_spans.at[i];

		/* The last that is told takes in the rest. */
		if (i + 1 == count)
			span.last = MAX(span.last, vec_last(&trace->lost_spans)->last);
		buffer_printf(out, "%s from %s to %s", i ? " and" : "",
			      span.first > trace->span.first ? say_time(trace, span.first).text :
							       "its start",
			      (i + 1 == count && trace->has_open_loss) || !trace->span.first ?
				      "its end" :
				      say_time(trace, span.last).text);
	}
	buffer_printf(out, " is missing");
}
