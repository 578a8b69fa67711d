#include <poll.h>

#include "base/units.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "cli/common/recording.h"
#include "cli/tui/top.h"
#include "cli/tui/tui.h"

#define DEFAULT_WINDOW_NS (5 * NS_PER_SECOND)
#define DEFAULT_ENTRIES 20
#define SHORTEST_NS (100 * NS_PER_MS)
#define LONGEST_NS (3600 * NS_PER_SECOND)

struct top_settings {
	struct recording recording;
	struct reading reading;
	struct top_display display;
	uint64_t window_ns;
	bool is_plain, since_start, by_total;
};

#define AT(member) offsetof(struct top_settings, member)

static bool set_event(void *target, struct argument argument, struct error *err)
{
	struct events *events = target;

	if (name_is_of_heap(argument.text))
		return fail(err, "top does not show the heap; run 'tr record --heap', and "
				 "'tr report' while it runs or afterwards");
	return events_parse(events, argument.text, err) &&
	       ((events->len == 1 && !events->rule_count) ||
		fail(err, "top shows one sampled event, such as cpu-clock or page-faults"));
}

static bool set_interval(void *target, struct argument argument, struct error *err)
{
	uint64_t *ns = target;

	return (parse_duration(argument.text, ns) && *ns >= SHORTEST_NS && *ns <= LONGEST_NS) ||
	       fail(err, "'%s' is not a time from 0.1s to 60m", argument.text);
}

static const struct option options[] = {
	OPTION('d', "delay", "TIME", set_interval, AT(display.delay_ns),
	       "between updates; 1s by default"),
	OPTION('n', "iterations", "N", set_positive, AT(display.iterations), "end after N updates"),
	OPTION(0, "window", "TIME", set_interval, AT(window_ns),
	       "how far back the shares reach; 5s by default"),
	OPTION(0, "since-start", NULL, set_flag, AT(since_start), "shares of the whole run"),
	OPTION('s', "sort", "symbol|dso|thread", set_choice, AT(display.view.group),
	       "what a row is"),
	OPTION(0, "children", NULL, set_flag, AT(by_total), "order by total share, not by self"),
	OPTION(0, "stdio", NULL, set_flag, AT(is_plain), "print plain tables, also on a terminal"),
	OPTION('E', "entries", "N", set_positive, AT(display.entries),
	       "the rows of a plain table; 20 by default"),
	OPTION(0, "no-inline", NULL, set_flag, AT(reading.options.no_inline),
	       "count inlined code to its host"),
	OPTION(0, "interpreter", NULL, set_flag, AT(reading.options.shows_interpreter),
	       "show Python's own C functions too"),
	OPTION('e', "event", "EVENT", set_event, AT(recording.options.sampling.events),
	       "cpu-clock unless named"),
	OPTION('F', "freq", "HZ", set_positive, AT(recording.options.sampling.frequency),
	       "samples a second; 999 by default"),
	OPTION('c', "count", "N", set_positive, AT(recording.options.sampling.period),
	       "sample every Nth event, not by frequency"),
	OPTION(0, "call-graph", "none|fp|dwarf", set_choice,
	       AT(recording.options.sampling.call_graph),
	       "how to take stacks; dwarf is the default"),
	OPTION(0, "no-agent", NULL, set_flag, AT(recording.options.sampling.no_agent),
	       "load nothing into the program, and ask nothing of it"),
	OPTION(0, "no-store", NULL, set_flag, AT(recording.options.no_store),
	       "keep no copies of the binaries"),
	OPTION_ALIAS('g', NULL, NULL, set_nothing, 0),
	{},
};

static void settings_free(struct top_settings *settings)
{
	recording_free(&settings->recording);
	reading_free(&settings->reading);
}

static bool has_screen(const struct top_settings *settings)
{
	struct error why;

	if (settings->is_plain || !isatty(STDOUT_FILENO))
		return false;
	if (tui_check(&why))
		return true;
	tell_note(&terminal_listener, "%s; printing plain tables", why.text);
	return false;
}

static int watch(struct top_settings *settings)
{
	struct top_plan plan = { .record = &settings->recording.options,
				 .read = &settings->reading.options,
				 .listener = &terminal_listener,
				 .window_ns = settings->window_ns,
				 .captures = has_screen(settings) };
	AUTO(session_free) struct top_session session;
	struct top_display *display = &settings->display;
	bool wants_more = true, done, has_recorded;
	struct error err;

	done = session_start(&session, &plan, &err);
	/* What fails at once should not make the screen flash. */
	while (done && !session_should_end(&session) && !totals_has_begun(&session.totals))
		poll(NULL, 0, 10);
	if (done && !session_should_end(&session))
		done = plan.captures ? top_show_screen(&session, display, &err) :
				       top_show_plain(&session, display, &wants_more, &err);
	has_recorded = session_finish(&session, stdout);
	display->view.period = PERIOD_ALL;
	if (done && has_recorded && wants_more && totals_has_begun(&session.totals))
		done = top_print_table(&session, display, &err);
	if (!done)
		return say_failure(&err, STATUS_FAILED);
	return has_recorded ? 0 : STATUS_FAILED;
}

static int run(int argc, char **argv)
{
	AUTO(settings_free)
	struct top_settings settings = {
		.recording = RECORDING_INIT,
		.reading.options.is_live = true,
		.display = { .delay_ns = NS_PER_SECOND, .entries = DEFAULT_ENTRIES },
		.window_ns = DEFAULT_WINDOW_NS,
	};
	AUTO(arguments_free) struct arguments arguments;
	struct error err;

	if (!arguments_parse(&arguments, &top_command, argc, argv, &settings))
		return arguments.status;
	settings.recording.options.argv = (char *const *)arguments.words.at;
	if (!arguments.words.len && target_is_command(&settings.recording.options.sampling.target))
		return command_misused(&top_command, "name a command, or a process with -p");
	if (!recording_settle(&settings.recording, &terminal_listener, &err))
		return command_misused(&top_command, "%s", err.text);
	settings.display.view.period = settings.since_start ? PERIOD_ALL : PERIOD_WINDOW;
	settings.display.view.order = settings.by_total ? ORDER_TOTAL : ORDER_SELF;
	return watch(&settings);
}

const struct command top_command = {
	.name = "top",
	.usage =
		"[OPTION]... [--] COMMAND...\n[OPTION]... -p PID|-t TID|-a|-C CPU|--cgroup PATH [-- COMMAND...]",
	.summary = "Show live where a command or a running process spends its time",
	.details =
		"Keys: q quits, p pauses, r resets, s orders by self or total, w switches between the\n"
		"window and the whole run, f, d and t group by function, binary or thread, and o shows\n"
		"more of the command's output. Quitting ends a command that top started. No trace is kept.",
	.groups = { { .options = options },
		    { .options = target_options },
		    { .options = resolve_options, .offset = AT(reading) } },
	.ends_at_command = true,
	.pages = "top",
	.examples = { EXAMPLE("Start a program and watch it", "./app"),
		      EXAMPLE("Watch a running process", "-p 1234"),
		      EXAMPLE("Six plain tables, ten seconds apart",
			      "-p 1234 --stdio -d 10s -n 6") },
	.run = run,
};
