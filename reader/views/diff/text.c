/* A comparison for people: on a terminal, or as Markdown for a pull request. */
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "reader/profile/chosen_spans.h"
#include "reader/trace/wall.h"
#include "reader/views/diff/comparison.h"

/* How much of a call path is shown, from its inner end. */
#define PATH_FRAMES 6
/* A pull request's comment has a limit, and so has its reader. */
#define MARKDOWN_ROWS 40

struct diff_printer {
	const struct comparison *comparison;
	const struct screen *screen;
	FILE *out;
	bool is_markdown;
	bool has_hints; /* a row was shown with the runs that would settle it */
};

static struct words say_cost(const struct comparison *comparison, const struct diff_row *row,
			     enum side side)
{
	enum marker_measure what = row->marker_measure;
	double cost = row->measure.mean[side];
	struct words words;

	if (comparison->options->per == PER_SHARE && !what)
		snprintf(words.text, sizeof(words.text), "%.2f%%", cost);
	else if (what ? what != MEASURE_HITS : comparison->inputs.at->event->record.unit == UNIT_NS)
		return say_duration(cost);
	else if (inputs_are_heaps(&comparison->inputs))
		return say_size((uint64_t)round(MIN(cost, 0x1p63)));
	else if (cost < 100)
		snprintf(words.text, sizeof(words.text), "%.1f", cost);
	else
		return say_count((uint64_t)round(MIN(cost, 0x1p63)));
	return words;
}

static struct words say_change(double change)
{
	struct words words = { .text = "-" };

	if (isfinite(change) && change >= 99)
		snprintf(words.text, sizeof(words.text), change < 1e6 ? "%.0fx" : "%.3gx",
			 change + 1);
	else if (fabs(change) < 0.0005)
		snprintf(words.text, sizeof(words.text), "0.0%%");
	else if (isfinite(change))
		snprintf(words.text, sizeof(words.text), "%+.*f%%", fabs(change) < 9.9995,
			 100 * change);
	return words;
}

static bool is_certain(const struct measure *measure)
{
	return measure->low == measure->high;
}

static struct path say_interval(const struct measure *measure)
{
	if (is_certain(measure) || isnan(measure->low))
		return path_printf("%s", isfinite(measure->low) ? "exact" : "-");
	if (isfinite(measure->high))
		return path_printf("%s to %s", say_change(measure->low).text,
				   say_change(measure->high).text);
	return path_printf("%s or more", say_change(measure->low).text);
}

static enum color color_of(enum verdict verdict)
{
	if (verdict_is_significant(verdict))
		return verdict_is_worse(verdict) ? COLOR_RED : COLOR_GREEN;
	return COLOR_PLAIN;
}

static struct path say_span_finding(const struct comparison *comparison)
{
	size_t causes = 0;

	vec_each (row, &comparison->rows)
		causes += verdict_is_worse(row->measure.verdict);
	if (causes)
		return path_printf("%s out in the slow spans",
				   causes == 1 ? "One row stands" :
						 path_printf("%zu rows stand", causes).text);
	return path_printf("No row is sure to stand out in the slow spans");
}

static struct path say_finding(const struct comparison *comparison)
{
	const struct measure *total = &comparison->total.measure;
	bool is_time = comparison->inputs.at->event->record.unit == UNIT_NS;
	bool is_worse = total->verdict == VERDICT_SLOWER;
	bool is_partial =
		inputs_are_heaps(&comparison->inputs) && inputs_heap_gap(&comparison->inputs);
	const char *what = is_partial ? "total that was seen" : "total";

	if (comparison->inputs.spans)
		return say_span_finding(comparison);
	if (total->verdict == VERDICT_SAME)
		return path_printf("The %s is the same, to within %g%%", what,
				   comparison->options->threshold);
	if (total->verdict == VERDICT_UNSURE)
		return path_printf("It is unsure whether the total changed");
	if (!is_time || comparison->options->per == PER_SECOND)
		return path_printf("The %s is %s", what, is_worse ? "higher" : "lower");
	return path_printf("The new one is %s", is_worse ? "slower" : "faster");
}

static const char *cost_name(const struct diff_inputs *inputs)
{
	const struct trace_event *event = inputs->at->event;

	if (event_is_heap(event))
		return inputs_are_of(inputs, HEAP_EVENT_PEAK) ? "the heap at its peak" :
		       inputs_are_of(inputs, HEAP_EVENT_LEAK) ? "the heap left at the end" :
								"memory allocated";
	return event->record.unit == UNIT_NS ? event_time_name(event) : event->record.name;
}

static void write_measure(const struct diff_printer *printer)
{
	const struct diff_inputs *inputs = &printer->comparison->inputs;
	enum diff_per per = inputs->options->per;

	text_put(printer->out, cost_name(inputs));
	if (per == PER_RUN && event_is_snapshot(inputs->at->event))
		return;
	fputs(per == PER_HIT ? " for each " : " a ", printer->out);
	text_put(printer->out, diff_per_name(inputs->options));
}

static void write_sentence(const struct diff_printer *printer)
{
	const struct comparison *comparison = printer->comparison;
	const struct measure *total = &comparison->total.measure;
	const char *bold = printer->is_markdown ? "**" : "";

	if (comparison->options->per == PER_SHARE) {
		fputs("These are shares of each side's total, so the totals are not compared.\n",
		      printer->out);
		return;
	}
	if (isnan(total->change)) {
		fprintf(printer->out, "Neither side has a sample, so %s.\n",
			comparison->markers.len ? "only markers are compared" :
						  "there is nothing to compare");
		return;
	}
	screen_printf(printer->screen, color_of(total->verdict) ?: COLOR_BOLD, "%s%s%s", bold,
		      say_finding(comparison).text, bold);
	fputs(": ", printer->out);
	write_measure(printer);
	fprintf(printer->out, " went from %s to %s",
		say_cost(comparison, &comparison->total, OLD).text,
		say_cost(comparison, &comparison->total, NEW).text);
	if (isfinite(total->change))
		fprintf(printer->out, ", %s", say_change(total->change).text);
	if (isfinite(total->low))
		fprintf(printer->out, " (%s%s)",
			is_certain(total) ? "" : "95% interval: ", say_interval(total).text);
	fputs(".\n", printer->out);
}

void comparison_write_sentence(const struct comparison *comparison, const struct screen *screen)
{
	write_sentence(&(struct diff_printer){
		.comparison = comparison, .screen = screen, .out = screen->out });
}

static void tell_runs(const struct diff_inputs *inputs, const struct listener *to, bool in_full)
{
	size_t old = inputs->runs[OLD].len, new = inputs->runs[NEW].len;
	bool is_heap = inputs_are_heaps(inputs);

	if (is_heap && old == 1 && new == 1)
		tell_note(to,
			  "%s, so the intervals allow for the error of sampling, and not for "
			  "variation %s.",
			  inputs->is_one_recording ? "These are pieces of one recording" :
						     "Each side has one run",
			  inputs->is_one_recording ? "in its load" : "between runs");
	else if (old == 1 && new == 1)
		tell_note(to, "With one run a side, variation between runs was not measured, "
			      "so only a large change gets a verdict.");
	else if (!is_heap && MIN(old, new) == 1)
		tell_note(
			to,
			"The %s side has one run, which may be an odd one, so only a large change "
			"gets a verdict.",
			old == 1 ? "old" : "new");
	else if (in_full)
		tell_note(to, "%zu old and %zu new runs%s.", old, new,
			  inputs->is_interleaved ? ", interleaved" : "");
	if (inputs->are_apart)
		tell_note(
			to,
			"The pieces are not consecutive. For a tighter interval, add the files between them to the later side (--old, --new).");
	if (is_heap && !inputs->is_interleaved && inputs->options->drift > 0)
		tell_note(to, "%g%% is allowed for drift (--drift).", inputs->options->drift);
	else if (!is_heap && !inputs->is_interleaved)
		tell_note(
			to,
			"The runs were not interleaved, so %g%% is allowed for drift (--drift)%s; "
			"'tr diff --run' needs none.",
			inputs->options->drift,
			MIN(old, new) == 1 ? ", and more for a single run" : "");
}

/* The mean of a side's runs. False if a trace lacks that event of the heap. */
static bool say_heap(const struct diff_inputs *inputs, enum heap_event kind, enum side side,
		     struct words *words)
{
	uint64_t bytes = 0;

	vec_each (input, inputs) {
		const struct profile *profile = &input->profile;
		const struct trace_event *event = trace_heap_event(&profile->trace, kind);

		if (!event || (event->record.flags & EVENT_PARTIAL))
			return false;
		vec_each (bucket, &profile->buckets)
			if (input->side == side && bucket_is_of(profile, bucket, event) &&
			    input_place_of(input, bucket) != RUN_LEFT_OUT)
				bytes += bucket->cost.weight;
	}
	*words = say_size(bytes / inputs->runs[side].len);
	return true;
}

/* Whoever recorded heaps is likely to have come for them. */
static void tell_of_heaps(const struct diff_inputs *inputs, const struct listener *to)
{
	AUTO(buffer_free) struct buffer figures = {};

	for (enum heap_event kind = HEAP_EVENT_ALLOC; kind < HEAP_EVENT_COUNT; kind++) {
		struct words old, new;

		if (!say_heap(inputs, kind, OLD, &old) || !say_heap(inputs, kind, NEW, &new))
			return;
		buffer_printf(&figures, "%s%s %s to %s", figures.len ? ", " : "",
			      trace_heap_event(&inputs->at->profile.trace, kind)->record.name,
			      old.text, new.text);
	}
	tell_note(to, "The heap is not judged here: %s. For that, add --event alloc, peak or leak.",
		  buffer_text(&figures));
}

static void tell_spans(const struct comparison *comparison, const struct listener *to)
{
	const struct diff_inputs *inputs = &comparison->inputs;
	const struct chosen_spans *spans = inputs->spans;
	const struct trace *trace = &inputs->at->profile.trace;
	bool has_rows_in_step = false;

	tell_note(to, "%s of %s of %s took over %s, and the other %s ordinary.",
		  say_count(spans->counts[SPAN_SLOW]).text, say_counted(spans->count, "span").text,
		  spans->name, say_duration((double)spans->slower_than).text,
		  spans->counts[SPAN_ORDINARY] == 1 ?
			  "one is" :
			  path_printf("%s are", say_count(spans->counts[SPAN_ORDINARY]).text).text);
	if (inputs->at->event->state == STATE_RUNNING && !event_has_intervals(&trace->wall))
		tell_note(to,
			  "Time off the CPU is not in the trace; for that, record with --off-cpu.");
	vec_each (row, &comparison->rows)
		has_rows_in_step |= row->measure.verdict == VERDICT_IN_STEP;
	if (has_rows_in_step)
		tell_note(to,
			  "A row that is 'in step' grew, but not clearly more than the rest did.");
}

void comparison_tell_method(const struct comparison *comparison, const struct listener *to,
			    bool in_full)
{
	double limit = comparison->options->fail_over;

	if (!in_full && !comparison->rows.len && !comparison->markers.len)
		tell_note(to, "Neither side has a sample, so there is nothing to compare.");
	if (comparison->inputs.spans)
		tell_spans(comparison, to);
	else
		tell_runs(&comparison->inputs, to, in_full);
	if (!comparison->options->event && !comparison->inputs.spans)
		tell_of_heaps(&comparison->inputs, to);
	if (comparison->gate == GATE_FAILED)
		tell_note(to, "The gate at %g%% fails, by %s.", limit,
			  comparison->total.fails_gate ? "the total" : "the rows that are marked");
	else if (comparison->gate == GATE_UNDECIDED && in_full)
		tell_note(to, "The gate at %g%% is undecided: %s.", limit, comparison->blind_spot);
	else if (comparison->gate == GATE_PASSED && in_full)
		tell_note(to, "The gate at %g%% passes.", limit);
}

void comparison_tell_advice(const struct comparison *comparison, const struct listener *to)
{
	if (comparison->advice)
		tell_note(to, "%s: %s", comparison->advice_lead, comparison->advice);
}

/* An indented block is no markup, whatever it holds. */
static void write_block(const struct diff_printer *printer, const char *title,
			const char *const *lines, size_t count)
{
	if (count)
		fprintf(printer->out, "\n%s:\n\n", title);
	for (size_t i = 0; i < count; i++) {
		fputs("    ", printer->out);
		text_put_line(printer->out, lines[i]);
	}
}

static void write_note(void *context, const char *text)
{
	const struct diff_printer *printer = context;

	screen_printf(printer->screen, COLOR_DIM, "%s %s", printer->is_markdown ? "-" : "#", text);
	fputc('\n', printer->out);
}

static void write_name(const struct diff_printer *printer, const char *name)
{
	if (!printer->is_markdown) {
		text_put(printer->out, name);
		return;
	}
	/* Inside a code span nothing is markup, but a bar still ends the cell. */
	fputc('`', printer->out);
	for (const char *at = name; *at;) {
		int len = (int)MIN(strcspn(at, "|"), PATH_MAX - 1);

		text_put_without(printer->out, path_printf("%.*s", len, at).text, "`");
		at += len;
		if (*at == '|')
			fputs("\\|", printer->out);
		at += *at == '|';
	}
	fputc('`', printer->out);
}

static void write_subject(const struct diff_printer *printer, const struct diff_row *row)
{
	static const char *const measures[] = { "", "hits", "all spans", "mean span" };
	const char *more[] = {
		measures[row->marker_measure],
		row->pair && row->name != row->pair->name ? row->pair->name : "",
		row->pair ? row->pair->detail : "",
		row->pair && row->dso ? row->dso->name : "",
	};

	write_name(printer, row->name);
	screen_color(printer->screen, COLOR_DIM);
	for (size_t i = 0; i < ARRAY_SIZE(more); i++) {
		if (*more[i]) {
			fputs("  ", printer->out);
			write_name(printer, more[i]);
		}
	}
	if (row_has_absorbed(row))
		fputs("  (with callees that one build inlined)", printer->out);
	screen_color(printer->screen, COLOR_PLAIN);
}

static void write_path(const struct diff_printer *printer, const struct strings *path)
{
	size_t first = path->len > PATH_FRAMES ? path->len - PATH_FRAMES : 0;

	/* What calls main is the same for everyone. */
	for (size_t i = first; i + 1 < path->len; i++)
		first = streq(path->at[i], "main") ? i : first;
	fputs(first && !streq(path->at[first], "main") ? "mostly by ... > " : "mostly by ",
	      printer->out);
	for (size_t i = first; i < path->len; i++) {
		fputs(i > first ? " > " : "", printer->out);
		write_name(printer, path->at[i]);
	}
}

static struct words say_verdict(const struct comparison *comparison, const struct diff_row *row)
{
	enum verdict verdict = row->measure.verdict;
	const char *name = verdict_name(verdict);
	struct words words;

	if (inputs_are_heaps(&comparison->inputs) &&
	    (verdict == VERDICT_SLOWER || verdict == VERDICT_FASTER))
		name = verdict == VERDICT_SLOWER ? "more" : "less";
	if (row->measure.runs_to_settle)
		snprintf(words.text, sizeof(words.text), "%s (%u)", name,
			 row->measure.runs_to_settle);
	else
		snprintf(words.text, sizeof(words.text), "%s%s", name,
			 row->fails_gate ? ", FAILS" : "");
	return words;
}

static void write_cells(const struct diff_printer *printer, enum color color,
			const char *const cells[5])
{
	if (printer->is_markdown)
		fprintf(printer->out, "| %s | %s | %s | %s | %s | ", cells[0], cells[1], cells[2],
			cells[3], cells[4]);
	else
		screen_printf(printer->screen, color, "%9s  %9s  %8s  %-19s  %-13s  ", cells[0],
			      cells[1], cells[2], cells[3], cells[4]);
}

static void write_row(const struct diff_printer *printer, const struct diff_row *row)
{
	const struct measure *measure = &row->measure;
	struct words old = say_cost(printer->comparison, row, OLD);
	struct words new = say_cost(printer->comparison, row, NEW);
	struct words change = say_change(measure->change),
		     verdict = say_verdict(printer->comparison, row);
	struct path interval = say_interval(measure);

	write_cells(
		printer, color_of(measure->verdict),
		(const char *[]){ old.text, new.text, change.text, interval.text, verdict.text });
	write_subject(printer, row);
	if (row->path.len > 1) {
		fputs(printer->is_markdown ? "<br>" : "\n", printer->out);
		if (!printer->is_markdown)
			write_cells(printer, COLOR_PLAIN, (const char *[]){ "", "", "", "", "" });
		write_path(printer, &row->path);
	}
	fputs(printer->is_markdown ? " |\n" : "\n", printer->out);
}

static bool is_worth_a_line(const struct comparison *comparison, const struct diff_row *row)
{
	const double *own = row->measure.mean, *total = comparison->total.measure.mean;

	return verdict_is_significant(row->measure.verdict) ||
	       100 * MAX(own[OLD], own[NEW]) >=
		       comparison->options->percent_limit * MAX(total[OLD], total[NEW]);
}

static void write_titles(const struct diff_printer *printer, const char *subject,
			 const char *remark)
{
	bool is_of_spans = printer->comparison->inputs.spans;

	fputc('\n', printer->out);
	write_cells(printer, COLOR_BOLD,
		    (const char *[]){ is_of_spans ? "Ordinary" : "Old",
				      is_of_spans ? "Slow" : "New", "Change", "95% interval",
				      "Verdict" });
	screen_printf(printer->screen, COLOR_BOLD, "%s%s", subject, remark);
	fputs(printer->is_markdown ? " |\n|--:|--:|--:|---|---|---|\n" : "\n", printer->out);
}

static void write_table(struct diff_printer *printer, const struct listener *notes)
{
	const struct comparison *comparison = printer->comparison;
	size_t shown = 0;

	write_titles(printer, sort_key_title(comparison->options->sort),
		     comparison->options->by_total ? ", with all that it calls" : "");
	vec_each (row, &comparison->rows) {
		if (!is_worth_a_line(comparison, row) ||
		    (printer->is_markdown && shown == MARKDOWN_ROWS))
			continue;
		write_row(printer, row);
		printer->has_hints |= row->measure.runs_to_settle;
		shown++;
	}
	if (printer->is_markdown)
		fputc('\n', printer->out);
	if (shown < comparison->rows.len)
		tell_note(notes, "%s smaller row%s left out (--percent-limit).",
			  say_count(comparison->rows.len - shown).text,
			  comparison->rows.len - shown == 1 ? " is" : "s are");
}

void comparison_write_for_people(const struct comparison *comparison, const struct screen *screen)
{
	struct diff_printer printer = { .comparison = comparison,
					.screen = screen,
					.out = screen->out,
					.is_markdown =
						comparison->options->format == DIFF_MARKDOWN };
	struct listener notes = { .context = &printer, .note = write_note };

	write_sentence(&printer);
	if (printer.is_markdown)
		fputc('\n', printer.out);
	comparison_tell_method(comparison, &notes, true);
	if (comparison->rows.len)
		write_table(&printer, &notes);
	if (comparison->markers.len)
		write_titles(&printer, "Marker", "");
	vec_each (row, &comparison->markers) {
		write_row(&printer, row);
		printer.has_hints |= row->measure.runs_to_settle;
	}
	if (printer.is_markdown && comparison->markers.len)
		fputc('\n', printer.out);
	if (printer.has_hints)
		tell_note(&notes,
			  "A number after 'unsure' is about how many interleaved runs a side "
			  "would settle it.");
	if (!printer.is_markdown) {
		comparison_tell_advice(comparison, &notes);
		return;
	}
	/* Whoever reads a pull request did not see standard error. */
	write_block(&printer, "Warnings", comparison->notices->warnings.at,
		    comparison->notices->warnings.len);
	write_block(&printer, comparison->advice_lead, &comparison->advice, !!comparison->advice);
}
