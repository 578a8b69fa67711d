#include "reader/profile/estimates.h"

#include <math.h>

#include "reader/profile/heap.h"

/* So many strides of small blocks go without a sample only one time in twenty. */
#define UNSEEN_STRIDES 3

static uint64_t clamped(double number)
{
	return number < 0x1p63 ? (uint64_t)MAX(number, 0) : INT64_MAX;
}

uint64_t cost_error(struct cost cost)
{
	return clamped(ceil(heap_error(cost)));
}

uint64_t cost_calls(struct cost cost)
{
	return clamped(round(cost.calls));
}

void cost_write_estimates(struct cost cost, const char *prefix, struct json *json)
{
	json_uint(json, path_printf("%serror", prefix).text, cost_error(cost));
	json_uint(json, path_printf("%scalls", prefix).text, cost_calls(cost));
}

struct words say_heap_error(struct cost cost)
{
	double percent = percent_of(cost_error(cost), cost.weight);
	struct words words = { .text = "exact" };

	/* Only a total can be as unsure as that. */
	if (percent > 200)
		snprintf(words.text, sizeof(words.text), "±%.40s", say_size(cost_error(cost)).text);
	else if (cost_error(cost))
		snprintf(words.text, sizeof(words.text), "±%.*f%%", percent < 9.95,
			 MAX(percent, 0.1));
	return words;
}

struct path say_heap_cost(struct cost cost)
{
	if (!cost.samples)
		return path_printf("none seen");
	return path_printf("%s (%s) in %s%s", say_size(cost.weight).text, say_heap_error(cost).text,
			   cost_error(cost) ? "about " : "",
			   say_counted(cost_calls(cost), "allocation").text);
}

struct cost heap_total(const struct profile *profile, const struct trace_event *event,
		       struct cost whole)
{
	uint64_t period = event->record.period > 1 ? event->record.period : 0;
	double stride = (double)MAX(profile->heap_summary.stride, period);
	double least = UNSEEN_STRIDES * stride / heap_error((struct cost){ .squares = 1 });

	if (whole.samples == event->cost.samples)
		whole.squares = MIN(whole.squares, event->cost.squares);
	whole.squares = MAX(whole.squares, least * least);
	return whole;
}

static uint64_t peak_ns(const struct profile *profile)
{
	uint64_t time = profile->heap_summary.peak_time;

	return time - MIN(time, profile->trace.span.first);
}

static struct path say_peak(const struct profile *profile, struct cost whole)
{
	const struct heap_summary *summary = &profile->heap_summary;
	struct path when = {};

	if (summary->runs > 1)
		when = path_printf(", summed over %u runs", summary->runs);
	else if (whole.samples)
		when = path_printf(", at %s", say_duration((double)peak_ns(profile)).text);
	if (summary->processes > MAX(summary->runs, 1))
		when = path_printf("%.100s, of %s processes", when.text,
				   say_count(summary->processes).text);
	if (!summary->rss_bytes)
		return path_printf("%.200s; the peak RSS is not known", when.text);
	return path_printf("%.200s; the %s was %s", when.text,
			   summary->processes > 1 ? "largest peak RSS of one process" : "peak RSS",
			   say_size(summary->rss_bytes).text);
}

struct path say_heap_total(const struct profile *profile, const struct trace_event *event,
			   struct cost whole)
{
	static const char *const titles[HEAP_EVENT_COUNT] = {
		[HEAP_EVENT_ALLOC] = "Allocated",
		[HEAP_EVENT_PEAK] = "Live at the peak",
		[HEAP_EVENT_LEAK] = "Live at the end",
	};
	const struct trace_event *alloc = trace_heap_event(&profile->trace, HEAP_EVENT_ALLOC);
	struct cost total = heap_total(profile, event, whole);
	struct path amount = say_heap_cost(total);
	struct time_span span = profile->trace.span;

	if (!total.samples && filter_times(&profile->options->filter, span.first).start > span.last)
		amount = path_printf("not known, since --time starts after the trace ends");
	/* Where nothing at all was seen, it may not be the sampling that hid it. */
	else if (!total.samples && cost_error(total) && alloc && alloc->cost.samples)
		amount = path_printf("none seen (sampling may miss up to %s)",
				     say_size(cost_error(total)).text);
	return path_printf("%s: %.200s%.400s", titles[event->heap], amount.text,
			   event->heap == HEAP_EVENT_PEAK ? say_peak(profile, whole).text : "");
}

void profile_write_heap_total(const struct profile *profile, const struct trace_event *event,
			      struct cost whole, struct json *json)
{
	cost_write_estimates(heap_total(profile, event, whole), "", json);
	if (profile->heap_summary.rss_bytes)
		json_uint(json, "peak_rss", profile->heap_summary.rss_bytes);
	else
		json_null(json, "peak_rss");
	if (event->heap == HEAP_EVENT_PEAK && whole.samples)
		json_uint(json, "peak_ns", peak_ns(profile));
}
