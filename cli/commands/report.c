#include "reader/views/report/report.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "cli/tui/browser/browser.h"

/* Without a limit, the tree of any real program is too large to read. */
#define TREE_PERCENT_LIMIT 0.5

struct report_settings {
	struct reading reading;
	struct report_options report;
	bool is_tui;
	struct annotator_options annotator;
};

#define AT(member) offsetof(struct report_settings, member)

static bool add_keys(void *target, struct argument argument, struct error *err)
{
	return sort_keys_parse(target, argument.text, err);
}

static const struct option options[] = {
	OPTION(0, "children", NULL, set_flag, AT(report.by_total),
	       "order by total, and list callers too"),
	OPTION_ALIAS(0, "no-children", NULL, clear_flag, AT(report.by_total)),
	OPTION('g', "call-graph", "[caller|callee]", set_choice, AT(report.tree),
	       "a tree: down from callers, or up from callees"),
	OPTION('s', "sort", "KEYS", add_keys, AT(report.keys),
	       "symbol, dso, srcline, comm, command, pid, tid, cpu, host, state, sampler, waker, lock, field:NAME"),
	OPTION('e', "event", "NAME", set_string, AT(report.event),
	       "only this one: also wall or latency, or alloc, peak or leak"),
	OPTION(0, "format", "text|json|csv|folded", set_choice, AT(report.format),
	       "text is the default"),
	OPTION(0, "percent-limit", "PCT", set_percent, AT(report.percent_limit),
	       "leave out smaller rows and branches"),
	OPTION(0, "tui", NULL, set_flag, AT(is_tui),
	       "browse and annotate, with the next three too"),
	{},
};

static void settings_free(struct report_settings *settings)
{
	reading_free(&settings->reading);
	selection_free(&settings->report.selection);
	vec_free(&settings->annotator.source_directories);
}

static bool write_report(struct profile *profile, const void *settings, const struct screen *screen,
			 struct error *err)
{
	return report_write(profile, settings, screen, err);
}

static int run(int argc, char **argv)
{
	AUTO(settings_free) struct report_settings settings = { .report.percent_limit = -1 };
	AUTO(arguments_free) struct arguments arguments;
	struct report_options *report = &settings.report;

	if (!arguments_parse(&arguments, &report_command, argc, argv, &settings))
		return arguments.status;
	if (settings.is_tui && (report->format != REPORT_TEXT || report->keys.len))
		return command_misused(
			&report_command,
			"--tui browses functions, and takes neither --format nor --sort");
	if (settings.is_tui)
		return browser_run(&settings.reading, &arguments, report, &settings.annotator);
	if (report->tree && (report->format == REPORT_JSON || report->format == REPORT_CSV))
		return command_misused(&report_command,
				       "trees are text; for stacks, use --format folded");
	if (!report->keys.len)
		report->keys = (struct sort_keys){ .at = { SORT_DSO, SORT_SYMBOL }, .len = 2 };
	settings.reading.options.ignores_cpus = !sort_keys_have(&report->keys, SORT_CPU);
	if (*report->keys.field)
		settings.reading.options.filter.field = report->keys.field;
	if (report->percent_limit < 0)
		report->percent_limit =
			report->tree && report->format == REPORT_TEXT ? TREE_PERCENT_LIMIT : 0;
	return reading_run(&settings.reading, &arguments, report->format == REPORT_TEXT,
			   write_report, report);
}

const struct command report_command = {
	.name = "report",
	.usage = "[OPTION]... [FILE]...",
	.summary = "Show where the samples fell",
	.details = "Self is the share of samples in a function itself, and total adds all that it\n"
		   "called. FILE is " DEFAULT_TRACE " unless named, and several are added up.",
	.groups = { { .options = options },
		    { .options = annotator_options, .offset = AT(annotator) },
		    { .options = input_options },
		    { .options = selection_options, .offset = AT(report.selection) },
		    { .options = filter_options },
		    { .options = resolve_options },
		    { .options = display_options } },
	.pages = "report waits binaries fleet",
	.examples = { EXAMPLE("The functions that took the most time", ""),
		      EXAMPLE("Who called them", "-g callee"),
		      EXAMPLE("Who leaks, after tr record --heap", "--event leak -g callee"),
		      EXAMPLE("Who was waited for, after tr record --off-cpu", "--sort waker,lock"),
		      EXAMPLE("Browse them in the terminal", "--tui"),
		      EXAMPLE("Half a second of another trace", "old.dat --time 1.5s,2s") },
	.run = run,
};
