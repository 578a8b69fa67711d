/* The part of a report that is about markers: counts and rates, spans, and counters. */
#include <inttypes.h>
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "reader/profile/chosen_spans.h"
#include "reader/views/report/spans.h"

#define BAR_WIDTH 40

static int compare_hits(const void *left, const void *right)
{
	const struct marker_summary *a = *(const struct marker_summary *const *)left;
	const struct marker_summary *b = *(const struct marker_summary *const *)right;

	return COMPARE(b->hits, a->hits) ?: strcmp(a->event->record.name, b->event->record.name);
}

/* Whoever asks what was done in slow spans wants to see which those are, with any event. */
static bool is_wanted(const struct report_view *view, const struct marker_summary *summary)
{
	const struct chosen_spans *spans = profile_span_filter(view->profile);
	const char *wanted = view->options->event;

	if (spans && !summary->hits && !summary->event->lost)
		return false;
	return !wanted || event_is_called(summary->event, wanted) ||
	       (spans && streq(event_span_name(summary->event), spans->name));
}

bool view_list_markers(struct report_view *view)
{
	vec_each (summary, &view->profile->markers.by_event)
		if (summary->event && is_wanted(view, summary) &&
		    !vec_push(&view->markers, summary))
			return false;
	vec_sort(&view->markers, compare_hits);
	return true;
}

/* Of the time that the filter leaves. */
static double rate_of(const struct report_view *view, const struct marker_summary *summary)
{
	const struct trace *trace = &view->profile->trace;
	uint64_t ns = MIN(trace_duration(trace),
			  filter_duration(&view->profile->options->filter, trace->span));

	return ns ? (double)summary->hits * NS_PER_SECOND / (double)ns : 0;
}

static void write_title(const struct report_view *view, const char *title)
{
	fputc('\n', view->screen->out);
	screen_printf(view->screen, COLOR_BOLD, "%s", title);
	fputc('\n', view->screen->out);
}

static void write_name(const struct report_view *view, const char *name, uint64_t lost)
{
	text_put(view->screen->out, name);
	if (lost)
		fprintf(view->screen->out, "  (%s lost)", say_count(lost).text);
	fputc('\n', view->screen->out);
}

static void write_histogram(FILE *out, const struct histogram *spans)
{
	unsigned first = bit_length(spans->least), last = bit_length(spans->most);
	uint64_t tallest = 1;

	for (unsigned bits = first; bits <= last; bits++)
		tallest = MAX(tallest, histogram_octave(spans, bits));
	for (unsigned bits = first; bits <= last; bits++) {
		uint64_t count = histogram_octave(spans, bits);
		unsigned width = (unsigned)ceil(BAR_WIDTH * (double)count / (double)tallest);
		double from = bits ? (double)(UINT64_C(1) << (bits - 1)) : 0;

		fprintf(out, "%12s  from %9s%s", say_count(count).text, say_duration(from).text,
			count ? "  " : "");
		while (width--)
			fputc('#', out);
		fputc('\n', out);
	}
}

/* A pair's end is a marker of its own. */
static uint64_t spans_lost(const struct trace *trace, const struct trace_event *begin)
{
	uint64_t lost = begin->lost;

	vec_each (event, &trace->events)
		if (event->pairing.role == MARKER_END && event->pairing.span == begin->namesake)
			lost += event->lost;
	return lost;
}

static void write_span(struct span_printer *printer, const struct marker_summary *summary)
{
	const struct report_view *view = printer->view;
	uint64_t lost = spans_lost(&view->profile->trace, summary->event);
	const struct histogram *spans = &summary->spans;
	FILE *out = view->screen->out;

	write_title(view, "       Spans      Total     Median        p99        Max  Marker");
	fprintf(out, "%12s  %9s  %9s  %9s  %9s  ", say_count(spans->count).text,
		say_duration((double)spans->sum).text,
		say_duration((double)histogram_quantile(spans, 0.5)).text,
		say_duration((double)histogram_quantile(spans, 0.99)).text,
		say_duration((double)spans->most).text);
	write_name(view, event_span_name(summary->event), lost);
	if (spans->count)
		write_histogram(out, spans);
	if (summary_unpaired(summary))
		fprintf(out, "# %s more lack a beginning or an end.\n",
			say_count(summary_unpaired(summary)).text);
	if (lost && (summary->was_paired || !(summary->event->record.flags & EVENT_CALLS)))
		fputs("# Where hits were lost, one span's beginning may have met another's end.\n",
		      out);
	span_printer_slowest(printer, summary);
}

bool view_write_markers(const struct report_view *view)
{
	AUTO(span_printer_free) struct span_printer printer = { .view = view };
	FILE *out = view->screen->out;
	bool has_counters = false;

	if (view->markers.len)
		write_title(view, "        Hits      A second  Marker");
	vec_each (each, &view->markers) {
		double rate = rate_of(view, *each);

		fprintf(out, "%12s  ", say_count((*each)->hits).text);
		if (rate < 100)
			fprintf(out, "%12.2f  ", rate);
		else
			fprintf(out, "%12s  ", say_count((uint64_t)MIN(rate, 0x1p63)).text);
		write_name(view, (*each)->event->record.name, (*each)->event->lost);
	}
	vec_each (each, &view->markers)
		if ((*each)->begins || (*each)->stray_ends)
			write_span(&printer, *each);
	vec_each (each, &view->markers)
		span_printer_values(&printer, *each);
	vec_each (each, &view->markers) {
		const struct marker_summary *summary = *each;

		if (!summary->readings)
			continue;
		if (!has_counters)
			write_title(
				view,
				"       Least          Mean          Most          Last  Counter");
		has_counters = true;
		fprintf(out, "%12" PRId64 "  %12.6g  %12" PRId64 "  %12" PRId64 "  ",
			summary->least, summary->sum / (double)summary->readings, summary->most,
			summary->last);
		write_name(view, summary->event->record.name, summary->event->lost);
	}
	return !span_printer_failed(&printer);
}

static void write_json_spans(struct span_printer *printer, struct json *json,
			     const struct marker_summary *summary)
{
	const struct histogram *spans = &summary->spans;

	json_object(json, "spans");
	json_string(json, "name", event_span_name(summary->event));
	json_uint(json, "count", spans->count);
	json_uint(json, "total_ns", spans->sum);
	json_uint(json, "median_ns", histogram_quantile(spans, 0.5));
	json_uint(json, "p99_ns", histogram_quantile(spans, 0.99));
	json_uint(json, "max_ns", spans->most);
	json_uint(json, "unpaired", summary_unpaired(summary));
	json_array(json, "histogram");
	for (unsigned bits = bit_length(spans->least);
	     spans->count && bits <= bit_length(spans->most); bits++) {
		json_object(json, NULL);
		json_uint(json, "from_ns", bits ? UINT64_C(1) << (bits - 1) : 0);
		json_uint(json, "count", histogram_octave(spans, bits));
		json_end_object(json);
	}
	json_end_array(json);
	span_printer_json_slowest(printer, summary, json);
	json_end_object(json);
}

bool view_write_json_markers(const struct report_view *view, struct json *json)
{
	AUTO(span_printer_free) struct span_printer printer = { .view = view };

	chosen_spans_write_json(view->profile, json);
	json_array(json, "markers");
	vec_each (each, &view->markers) {
		const struct marker_summary *summary = *each;

		json_object(json, NULL);
		json_string(json, "name", summary->event->record.name);
		json_uint(json, "hits", summary->hits);
		json_uint(json, "lost", summary->event->lost);
		json_number(json, "per_second", rate_of(view, summary));
		if (summary->begins || summary->stray_ends)
			write_json_spans(&printer, json, summary);
		if (summary->values.len)
			summary_write_json_values(summary, json);
		if (summary->readings) {
			json_object(json, "counter");
			json_sint(json, "min", summary->least);
			json_number(json, "mean", summary->sum / (double)summary->readings);
			json_sint(json, "max", summary->most);
			json_sint(json, "last", summary->last);
			json_end_object(json);
		}
		json_end_object(json);
	}
	json_end_array(json);
	return !span_printer_failed(&printer);
}

static void write_csv_counter(const struct marker_summary *summary, FILE *out)
{
	if (summary->readings)
		fprintf(out, ",%" PRId64 ",%.4f,%" PRId64 ",%" PRId64 "\n", summary->least,
			summary->sum / (double)summary->readings, summary->most, summary->last);
	else
		fputs(",,,,\n", out);
}

void view_write_csv_markers(const struct report_view *view)
{
	FILE *out = view->screen->out;

	if (view->profile->options->filter.field) {
		view_write_csv_values(view);
		return;
	}
	fputs("marker,hits,lost,per_second,spans,total_ns,median_ns,p99_ns,max_ns,"
	      "unpaired,counter_min,counter_mean,counter_max,counter_last\n",
	      out);
	vec_each (each, &view->markers) {
		const struct histogram *spans = &(*each)->spans;

		text_put_csv(out, (*each)->event->record.name);
		fprintf(out,
			",%" PRIu64 ",%" PRIu64 ",%.4f,%" PRIu64 ",%" PRIu64 ",%" PRIu64 ",%" PRIu64
			",%" PRIu64 ",%" PRIu64,
			(*each)->hits, (*each)->event->lost, rate_of(view, *each), spans->count,
			spans->sum, histogram_quantile(spans, 0.5), histogram_quantile(spans, 0.99),
			spans->most, summary_unpaired(*each));
		write_csv_counter(*each, out);
	}
}
