/* The `tr diff --run` that would settle what a comparison leaves unsure. */
#include <inttypes.h>
#include <math.h>

#include "base/memstream.h"
#include "reader/views/diff/comparison.h"

/* 0 if there is no open question: a row raises one only if it may have moved the total. */
static unsigned runs_wanted(const struct comparison *comparison)
{
	const struct measure *total = &comparison->total.measure;
	double matters = comparison->options->threshold / 100 * total->mean[OLD];
	bool is_open = total->verdict == VERDICT_UNSURE && !isnan(total->change);
	unsigned runs = total->runs_to_settle;

	vec_each (row, &comparison->rows) {
		if (row->measure.verdict == VERDICT_UNSURE && fabs(row_growth(row)) >= matters) {
			runs = MAX(runs, row->measure.runs_to_settle);
			is_open = true;
			break;
		}
	}
	vec_each (row, &comparison->markers)
		is_open |= row->measure.verdict == VERDICT_UNSURE &&
			   !comparison->inputs.is_interleaved;
	return is_open ? MAX(runs, DIFF_RUNS) : 0;
}

/* For a shell. A recording of what was already running has no command. */
static bool spell_command(struct memstream *line, const struct trace *trace,
			  const char *placeholder)
{
	const struct strings *argv = &trace->command.argv;
	const char *directory = trace->command.directory;
	AUTO_FREE char *here = getcwd(NULL, 0);

	if (!memstream_begin(line))
		return false;
	if (!argv->len || !trace->runs.len || !trace->runs.at->pid) {
		fputs(placeholder, line->out);
		return memstream_text(line);
	}
	if (*directory && !streq(directory, here ?: "")) {
		fputs("cd ", line->out);
		text_put_shell(line->out, directory);
		fputs(" && ", line->out);
	}
	if (argv->len == 3 && streq(argv->at[0], "/bin/sh") && streq(argv->at[1], "-c"))
		fputs(argv->at[2], line->out);
	else
		screen_command(&(struct screen){ .out = line->out }, trace);
	return memstream_text(line);
}

static bool has_rebuilt_binary(const struct comparison *comparison)
{
	vec_each (dso, &comparison->pairing.dsos.all)
		if ((*dso)->has_builds)
			return true;
	return false;
}

static void put_option(FILE *out, const char *name, const char *value)
{
	fprintf(out, " %s ", name);
	text_put_shell(out, value);
}

/* Those that make it the same question. */
static void put_options(FILE *out, const struct comparison *comparison)
{
	const struct diff_options *options = comparison->options;
	const struct read_options *reading = comparison->inputs.at->profile.options;
	const struct event_record *event = &comparison->inputs.at->event->record;

	if (!streq(event->name, "cpu-clock"))
		put_option(out, "-e", event->name);
	if (inputs_are_heaps(&comparison->inputs) && event->period)
		fprintf(out, " --heap=%" PRIu64, event->period);
	if (options->per != PER_RUN)
		put_option(out, "--per", diff_per_name(options));
	if (options->sort != SORT_SYMBOL)
		put_option(out, "--sort", sort_key_name(options->sort));
	if (options->by_total)
		fputs(" --children", out);
	if (reading->no_inline)
		fputs(" --no-inline", out);
	if (reading->shows_interpreter)
		fputs(" --interpreter", out);
	/* The other filters name things that a new run does not have. */
	vec_each (glob, &reading->filter.comms)
		put_option(out, "--comms", *glob);
	if (reading->filter.span.name)
		put_option(out, "--span", reading->filter.span.name);
	if (reading->filter.span.has_least)
		fprintf(out, " --slower-than %" PRIu64 "ns", reading->filter.span.least);
	if (options->threshold != DIFF_THRESHOLD)
		fprintf(out, " --threshold %g", options->threshold);
	if (options->fail_over >= 0)
		fprintf(out, " --fail-over %g", options->fail_over);
	if (options->fail_share != DIFF_FAIL_SHARE)
		fprintf(out, " --fail-share %g", options->fail_share);
}

bool comparison_advise(struct comparison *comparison)
{
	static const char *const placeholders[SIDES] = { "OLD COMMAND", "NEW COMMAND" };
	AUTO(memstream_free) struct memstream old = {}, new = {}, advice = {};
	const struct diff_inputs *inputs = &comparison->inputs;
	unsigned runs = runs_wanted(comparison);
	bool is_same;

	if (!runs || inputs->spans || inputs->is_one_recording ||
	    (inputs_are_heaps(inputs) && inputs_heap_gap(inputs)))
		return true;
	if (!spell_command(&old, inputs_first_trace(inputs, OLD), placeholders[OLD]) ||
	    !spell_command(&new, inputs_first_trace(inputs, NEW), placeholders[NEW]) ||
	    !memstream_begin(&advice))
		return false;
	is_same = streq(old.text, new.text);
	comparison->advice_lead =
		is_same ? "To settle it, have the first command run the old version" :
			  "To settle it";
	fputs("tr diff", advice.out);
	/* After a rebuild in place, the old command would run the new program. */
	put_option(advice.out, "--run",
		   is_same && has_rebuilt_binary(comparison) ? placeholders[OLD] : old.text);
	fputc(' ', advice.out);
	text_put_shell(advice.out, new.text);
	fprintf(advice.out, " --repeat %u", runs);
	put_options(advice.out, comparison);
	return memstream_text(&advice) &&
	       (comparison->advice = pool_string(&comparison->pairing.strings, advice.text));
}
