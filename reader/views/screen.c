#include "reader/views/screen.h"

#include <stdarg.h>

#include "base/text.h"
#include "reader/profile/chosen_spans.h"
#include "reader/profile/estimates.h"
#include "reader/profile/gaps.h"
#include "reader/profile/latency.h"
#include "reader/profile/samplers.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

void screen_color(const struct screen *screen, enum color color)
{
	static const char *const codes[] = { "", "1", "2", "31", "32", "33" };

	if (screen->has_color)
		fprintf(screen->out, "\033[%sm", codes[color]);
}

void screen_printf(const struct screen *screen, enum color color, const char *format, ...)
{
	va_list args;

	if (color)
		screen_color(screen, color);
	va_start(args, format);
	vfprintf(screen->out, format, args);
	va_end(args);
	if (color)
		screen_color(screen, COLOR_PLAIN);
}

void screen_command(const struct screen *screen, const struct trace *trace)
{
	vec_each (word, &trace->command.argv) {
		if (word != trace->command.argv.at)
			fputc(' ', screen->out);
		text_put_shell(screen->out, *word);
	}
}

static void put_header_line(void *context, const char *text)
{
	const struct screen *screen = context;

	screen_color(screen, COLOR_YELLOW);
	fputs("# ", screen->out);
	text_put(screen->out, text);
	screen_color(screen, COLOR_PLAIN);
	fputc('\n', screen->out);
}

struct listener screen_as_listener(const struct screen *screen)
{
	return (struct listener){ .warning = put_header_line, .context = (void *)screen };
}

static bool has_other_commands(const struct trace *trace)
{
	const struct strings *own = &trace->command.argv;

	vec_each (origin, &trace->origins) {
		if (origin->command.argv.len != own->len)
			return true;
		for (size_t i = 0; i < own->len; i++)
			if (!streq(origin->command.argv.at[i], own->at[i]))
				return true;
	}
	return false;
}

static void write_hosts_line(FILE *out, const struct trace *trace)
{
	AUTO(buffer_free) struct buffer names = {};

	if (trace->origins.len < 2)
		return;
	trace_list_hosts(trace, &names);
	fprintf(out, "# %zu traces from ", trace->origins.len);
	text_put_line(out, buffer_text(&names));
}

/* By time where the number of samples says nothing of the cost. */
static void write_filter_line(FILE *out, const struct trace_event *event, struct cost whole)
{
	struct cost all = event->cost;

	if (event_has_intervals(event))
		fprintf(out, "# %s of it (%.1f%%) passes the filter, and percentages are of that\n",
			say_duration((double)whole.weight).text,
			percent_of(whole.weight, all.weight));
	else
		fprintf(out,
			"# %s of them (%.1f%%) pass the filter, and percentages are of those\n",
			say_count(whole.samples).text, percent_of(whole.weight, all.weight));
}

static void write_samples_line(FILE *out, const struct profile *profile,
			       const struct trace_event *event)
{
	const struct trace *trace = &profile->trace;
	const struct event_record *record = &event->record;
	struct path rate = event_say_frequency(event);

	fprintf(out, "# %s", say_duration((double)trace_duration(trace)).text);
	if (trace->runs.len > 1)
		fprintf(out, " in %zu runs", trace->runs.len);
	if (event_lacks_stacks(event)) {
		fputc('\n', out);
		return;
	}
	if (event_is_heap(event)) {
		fprintf(out, ", with the heap%s; errors are 95%% intervals\n",
			filter_is_set(&profile->options->filter) ? " that passes the filter" : "");
		return;
	}
	if (event_is_marker(event)) {
		fprintf(out, ", the stacks of %s of ",
			say_counted(event->cost.samples, "hit").text);
		text_put_line(out, record->name);
		return;
	}
	if (event_is_latency(event)) {
		fputs(" of latency: each moment is shared among the threads that ran in it\n", out);
		return;
	}
	if (event_has_intervals(event)) {
		fprintf(out, ", with %s of %s\n", say_duration((double)event->cost.weight).text,
			event_time_name(event));
		return;
	}
	fprintf(out, ", %s of ", say_counted(event->cost.samples, "sample").text);
	text_put(out, record->name);
	if (*rate.text)
		fprintf(out, " %s", rate.text);
	if (record->unit == UNIT_NS)
		fprintf(out, " (%s of CPU time)\n", say_duration((double)event->cost.weight).text);
	else
		fprintf(out, " (%s events)\n", say_count(event->cost.weight).text);
}

static void write_latency_line(FILE *out, const struct latency *latency, uint64_t whole)
{
	static const char *const names[STATE_COUNT] = { "not sampled", "running", "blocked",
							"waiting for a CPU" };
	const char *before = "# ";

	for (size_t i = 1; i <= STATE_COUNT; i++) {
		uint64_t ns = latency->state_ns[i % STATE_COUNT];

		if (!ns)
			continue;
		fprintf(out, "%s%s %s (%.1f%%)", before, say_duration((double)ns).text,
			names[i % STATE_COUNT], percent_of(ns, whole));
		before = ", ";
	}
	fputs(whole ? "\n" : "", out);
}

void screen_title(const struct screen *screen, const struct profile *profile,
		  const struct trace_event *event)
{
	FILE *out = screen->out;

	screen_color(screen, COLOR_BOLD);
	fputs("# ", out);
	screen_command(screen, &profile->trace);
	if (has_other_commands(&profile->trace))
		fputs(" (and other commands)", out);
	screen_color(screen, COLOR_PLAIN);
	fputc('\n', out);
	write_hosts_line(out, &profile->trace);
	write_samples_line(out, profile, event);
	if (profile_span_filter(profile)) {
		fputs("# ", out);
		text_put_line(out, say_chosen_spans(profile).text);
	}
}

void screen_header(const struct screen *screen, const struct profile *profile,
		   const struct trace_event *event, struct cost whole)
{
	struct listener lines = screen_as_listener(screen);
	struct path samplers = profile_say_samplers(profile, event);
	FILE *out = screen->out;

	screen_title(screen, profile, event);
	if (event_is_heap(event))
		fprintf(out, "# %s\n", say_heap_total(profile, event, whole).text);
	else if (filter_is_set(&profile->options->filter) && event->cost.samples)
		write_filter_line(out, event, whole);
	else if (!whole.samples && !event_is_marker(event) && !event_has_intervals(event))
		fputs("# Nothing was sampled. Try a longer run, or a higher frequency (-F).\n",
		      out);
	if (event_is_latency(event))
		write_latency_line(out, profile->latency, whole.weight);
	/* A source that is named after its one sampler has a caveat, which says so already. */
	if (*samplers.text && !ends_with(samplers.text, profile->trace.source))
		fprintf(out, "# Sampled %s\n", samplers.text);
	profile_tell_gaps(profile, event, &lines);
}

struct path say_event_cost(const struct trace_event *event, struct cost cost)
{
	struct words error;

	if (!event_is_heap(event))
		return path_printf("%9s", event_has_intervals(event) ?
						  say_duration((double)cost.weight).text :
						  say_count(cost.samples).text);
	error = cost.samples ? say_heap_error(cost) : (struct words){};
	return path_printf("%10s  %*s%s  %11s", say_size(cost.weight).text,
			   MAX((int)strlen("exact") - (int)text_width(error.text), 0), "",
			   error.text, say_count(cost_calls(cost)).text);
}

struct path event_cost_title(const struct trace_event *event)
{
	if (event_is_heap(event))
		return path_printf("%10s  Error  %11s", "Bytes", "Allocations");
	return path_printf("%9s", event_has_intervals(event) ? "Time" : "Samples");
}

struct path say_event_amount(const struct trace_event *event, struct cost cost)
{
	if (event_is_heap(event))
		return say_heap_cost(cost);
	return path_printf("%s", event_has_intervals(event) ?
					 say_duration((double)cost.weight).text :
					 say_counted(cost.samples, "sample").text);
}
