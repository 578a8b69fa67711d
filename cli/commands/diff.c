#include "reader/views/diff/diff.h"
#include "app/ab_run.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "cli/common/recording.h"
#include "reader/profile/latency.h"
#include "reader/trace/wall.h"

#define DEFAULT_PERCENT_LIMIT 1
/* Both sides pay the same for more samples, and intervals are half as wide as at 999 Hz. */
#define AB_RUN_FREQUENCY 3999

struct diff_settings {
	struct reading reading;
	struct diff_options diff;
	struct recording recording;
	struct ab_run ab;
	bool is_ab_run;
};

#define AT(member) offsetof(struct diff_settings, member)

static bool set_per(void *target, struct argument argument, struct error *err)
{
	struct diff_options *diff = target;

	diff->has_per = true;
	diff->per = PER_HIT;
	diff->per_marker = argument.text;
	return strchr(argument.text, ':') || set_choice(&diff->per, argument, err);
}

static bool set_sort(void *target, struct argument argument, struct error *err)
{
	struct sort_keys keys = {};

	if (!set_choice(target, argument, err) || !sort_keys_parse(&keys, argument.text, err))
		return false;
	*(enum sort_key *)target = keys.at[0];
	return true;
}

static const struct option options[] = {
	OPTION(0, "old", "FILE...", add_string, AT(diff.traces[OLD]), "traces of the old program"),
	OPTION(0, "new", "FILE...", add_string, AT(diff.traces[NEW]), "traces of the new program"),
	OPTION(0, "children", NULL, set_flag, AT(diff.by_total),
	       "compare functions with all that they call"),
	OPTION('s', "sort", "symbol|dso|comm|srcline", set_sort, AT(diff.sort), "what a row is"),
	OPTION(0, "per", "run|second|share|PROVIDER:NAME", set_per, AT(diff),
	       "what cost is compared; run is the default"),
	OPTION('e', "event", "NAME", set_string, AT(diff.event),
	       "the event to compare; of a heap: alloc, peak, leak"),
	OPTION(0, "format", "text|json|csv|markdown|html", set_choice, AT(diff.format),
	       "text is the default"),
	OPTION(0, "threshold", "PCT", set_percent, AT(diff.threshold),
	       "what still counts as the same; 5%"),
	OPTION(0, "drift", "PCT", set_percent, AT(diff.drift),
	       "allowed if not interleaved; 15%, and 0 for bytes"),
	OPTION(0, "percent-limit", "PCT", set_percent, AT(diff.percent_limit),
	       "leave out smaller, unchanged rows; 1%"),
	OPTION(0, "fail-over", "PCT", set_percent, AT(diff.fail_over),
	       "exit with 1 if it costs more by over this"),
	OPTION(0, "fail-share", "PCT", set_percent, AT(diff.fail_share),
	       "of the total that a row must add to fail; 1%"),
	OPTION(0, "run", NULL, set_flag, AT(is_ab_run),
	       "record two shell commands in turn: 5 runs, 3999 Hz"),
	OPTION(0, "keep", "DIR", set_string, AT(ab.directory),
	       "keep their traces as DIR/old.dat and new.dat"),
	OPTION(0, "ignore-failure", NULL, set_flag, AT(ab.ignore_failure),
	       "compare them even if they fail"),
	{},
};

static void settings_free(struct diff_settings *settings)
{
	reading_free(&settings->reading);
	recording_free(&settings->recording);
	ab_run_free(&settings->ab);
	vec_free(&settings->diff.traces[OLD]);
	vec_free(&settings->diff.traces[NEW]);
}

/* A word belongs to whichever of --old and --new came last before it. */
static bool sort_words(struct diff_options *diff, const struct strings *words, char **argv,
		       struct error *err)
{
	struct strings *side = NULL;

	for (size_t next = 0; next < words->len; argv++) {
		if (*argv != words->at[next]) {
			if (starts_with(*argv, "--old") || starts_with(*argv, "--new"))
				side = &diff->traces[starts_with(*argv, "--new")];
		} else if (!side) {
			return fail(err, "%s follows neither --old nor --new", *argv);
		} else if (!vec_push(side, words->at[next++])) {
			return fail_memory(err);
		}
	}
	return (diff->traces[OLD].len && diff->traces[NEW].len) ||
	       fail(err, "--old and --new go together");
}

static bool take_pair(struct diff_options *diff, const char *old, const char *new,
		      struct error *err)
{
	return (vec_push(&diff->traces[OLD], old) && vec_push(&diff->traces[NEW], new)) ||
	       fail_memory(err);
}

static bool take_one_trace(struct diff_settings *settings, const char *path, struct error *err)
{
	struct diff_options *diff = &settings->diff;

	if (diff->has_per || diff->drift >= 0 || diff->fail_over >= 0)
		return fail(err, "--per, --drift and --fail-over are for two traces, "
				 "and not for the spans of one");
	settings->reading.options.filter.span.is_compared = true;
	diff->per = PER_SPAN;
	return vec_push(&diff->traces[OLD], path) || fail_memory(err);
}

static bool take_traces(struct diff_settings *settings, const struct strings *words, char **argv,
			struct error *err)
{
	struct diff_options *diff = &settings->diff;

	if (recording_is_set(&settings->recording) || settings->ab.directory ||
	    settings->ab.ignore_failure)
		return fail(err, "the options for recording need --run");
	if (diff->traces[OLD].len || diff->traces[NEW].len)
		return sort_words(diff, words, argv, err);
	if (settings->reading.options.filter.span.name && words->len < SIDES)
		return take_one_trace(settings, words->len ? words->at[0] : DEFAULT_TRACE, err);
	if (!words->len)
		return take_pair(diff, DEFAULT_TRACE ".old", DEFAULT_TRACE, err);
	if (words->len != SIDES)
		return fail(err, "name two traces, or use --old and --new for more");
	return take_pair(diff, words->at[OLD], words->at[NEW], err);
}

/* Unless markers were named. The names of a pair go on from that of its spans. */
static bool record_spans(struct events *events, const struct span_filter *span, struct error *err)
{
	if (!span->name || events->request_count)
		return true;
	if (span->begin)
		return events_add_marker(events, span->begin, 0, err) &&
		       events_add_marker(events, span->end, 0, err);
	if (!starts_with(span->name + 1, "probe:"))
		return events_add_marker(events, path_printf("%s*", span->name).text, 0, err);
	return events_add_marker(events, span->name, 0, err) &&
	       events_add_marker(events, path_printf("%cret%s", *span->name, span->name + 1).text,
				 0, err);
}

static bool take_commands(struct diff_settings *settings, const struct strings *words,
			  struct error *err)
{
	struct recording *recording = &settings->recording;
	struct diff_options *diff = &settings->diff;

	if (words->len != SIDES || diff->traces[OLD].len || diff->traces[NEW].len)
		return fail(err, "--run takes two commands, each in quotes");
	settings->ab.commands[OLD] = words->at[OLD];
	settings->ab.commands[NEW] = words->at[NEW];
	diff->names[OLD] = "the old command's trace";
	diff->names[NEW] = "the new command's trace";
	recording->repeat = recording->repeat ?: DIFF_RUNS;
	recording->default_frequency = AB_RUN_FREQUENCY;
	if (diff->event && (name_needs_off_cpu(diff->event) || streq(diff->event, LATENCY_EVENT)))
		recording->options.sampling.off_cpu = true;
	else if (diff->event && name_is_of_heap(diff->event))
		recording->options.sampling.has_heap = true;
	else if (diff->event &&
		 !events_parse(&recording->options.sampling.events, diff->event, err))
		return false;
	else
		diff->event = NULL;
	return recording_settle(recording, &terminal_listener, err) &&
	       record_spans(&recording->options.sampling.events,
			    &settings->reading.options.filter.span, err) &&
	       (diff->per != PER_HIT ||
		events_add_marker(&recording->options.sampling.events, diff->per_marker, 0, err)) &&
	       take_pair(diff, settings->ab.traces[OLD].text, settings->ab.traces[NEW].text, err);
}

static int run(int argc, char **argv)
{
	AUTO(settings_free)
	struct diff_settings settings = {
		.reading.options.ignores_cpus = true,
		.diff = { .threshold = -1,
			  .drift = -1,
			  .percent_limit = DEFAULT_PERCENT_LIMIT,
			  .fail_over = -1,
			  .fail_share = DIFF_FAIL_SHARE },
		.recording = RECORDING_INIT,
		.ab = AB_RUN_INIT(&terminal_listener),
	};
	struct diff_options *diff = &settings.diff;
	AUTO(arguments_free) struct arguments arguments;
	bool done, fails_gate = false;
	struct screen screen;
	struct error err;

	if (!arguments_parse(&arguments, &diff_command, argc, argv, &settings))
		return arguments.status;
	if (!filter_check(&settings.reading.options.filter, &err) ||
	    !(settings.is_ab_run ? take_commands(&settings, &arguments.words, &err) :
				   take_traces(&settings, &arguments.words, argv, &err)))
		return command_misused(&diff_command, "%s", err.text);
	settings.reading.options.filter.span.may_be_empty = diff->per != PER_SPAN;
	if (diff->format == DIFF_HTML && isatty(STDOUT_FILENO))
		return command_misused(&diff_command,
				       "a page is not for a terminal; add >diff.html");
	if (diff->threshold < 0)
		diff->threshold = DIFF_THRESHOLD;
	/* What fails the gate must not be called the same. */
	if (diff->fail_over >= 0)
		diff->threshold = MIN(diff->threshold, diff->fail_over);
	if (settings.is_ab_run && !ab_run_record(&settings.ab, &settings.recording, &err))
		return say_failure(&err, STATUS_FAILED);
	reading_begin(&settings.reading);
	screen = display_open(&settings.reading.display, diff->format == DIFF_TEXT);
	done = diff_write(diff, &settings.reading.options, &terminal_listener, &screen, &fails_gate,
			  &err);
	display_close(&screen);
	if (!done)
		return say_failure(&err, STATUS_FAILED);
	return fails_gate ? STATUS_GATE : 0;
}

const struct command diff_command = {
	.name = "diff",
	.usage = "[OPTION]... [OLD NEW]\n"
		 "[OPTION]... --old FILE... --new FILE...\n"
		 "[OPTION]... --run 'OLD COMMAND' 'NEW COMMAND'\n"
		 "[OPTION]... --span NAME [--slower-than TIME] [FILE]",
	.summary = "Say whether a program got slower, where, and how sure that is",
	.details = "With no files it compares " DEFAULT_TRACE ".old with " DEFAULT_TRACE
		   ". --run gives the\n"
		   "surest answer, because both commands then meet the same noise.\n"
		   "--event alloc, peak or leak compares the heaps of 'tr record --heap'.\n"
		   "--span with one trace compares its slow spans with its ordinary ones.",
	.groups = { { .options = options },
		    { .options = recording_options, .offset = AT(recording) },
		    { .options = filter_options },
		    { .options = resolve_options },
		    { .options = display_options } },
	.pages = "diff spans",
	.examples = { EXAMPLE("The last two recordings", ""),
		      EXAMPLE("Two builds, recorded in turn", "--run './old input' './new input'"),
		      EXAMPLE("Whether the new build needs more memory",
			      "--run ./old ./new -e peak"),
		      EXAMPLE("Why the slowest queries are slow", "--span postgresql:query"),
		      EXAMPLE("A gate for CI",
			      "old.dat new.dat --fail-over 5% --format markdown") },
	.statuses =
		"0 if it compared them, 1 if the gate of --fail-over failed, and 2 if it could not "
		"compare them, or saw too little to let the gate pass.",
	.run = run,
};
