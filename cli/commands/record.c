#include "base/units.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "cli/common/recording.h"

struct record_settings {
	struct recording recording;
	bool quiet;
};

#define AT(member) offsetof(struct record_settings, member)

static bool add_events(void *target, struct argument argument, struct error *err)
{
	return events_parse(target, argument.text, err);
}

/* As perf has it, 10m is a time and 10M a size. A bare number could be either. */
static bool set_rotation(void *target, struct argument argument, struct error *err)
{
	const char *text = argument.text;
	struct file_options *files = target;
	uint64_t amount;

	files->rotates = true;
	if (streq(text, "signal"))
		return true;
	if (text[strspn(text, "0123456789.")] && !strpbrk(text, "KMGTB") &&
	    parse_duration(text, &amount) && amount)
		files->switch_ns = amount;
	else if (text[strspn(text, "0123456789.")] && parse_size(text, &amount) && amount)
		files->switch_size = amount;
	else
		return fail(
			err,
			"'%s' is not a time such as 30s or 5m, a size such as 100M, or 'signal'",
			text);
	return true;
}

static bool add_switching_marker(void *target, struct argument argument, struct error *err)
{
	return events_add_marker(target, argument.text, MARK_SWITCHES_FILE, err);
}

static const struct option file_options[] = {
	OPTION(0, "max-size", "SIZE", set_size, AT(recording.options.files.max_size),
	       "stop recording when the trace is this large"),
	OPTION(0, "switch-output", "WHEN", set_rotation, AT(recording.options.files),
	       "a new file after a time, at a size, or on 'signal'"),
	OPTION_ALIAS(0, "rotate", "WHEN", set_rotation, AT(recording.options.files)),
	OPTION(0, "flight-recorder", "TIME", set_duration, AT(recording.options.files.flight_ns),
	       "keep only this much, and write it when asked"),
	OPTION(0, "switch-output-event", "MARKER", add_switching_marker,
	       AT(recording.options.sampling.events),
	       "this marker asks for a file, as SIGUSR2 does"),
	OPTION(0, "switch-max-files", "N", set_positive, AT(recording.options.files.max_files),
	       "keep only the newest N files"),
	{},
};

static const struct option options[] = {
	OPTION('o', "output", "FILE", set_string, AT(recording.options.output),
	       "the trace; - is standard output"),
	OPTION('e', "event", "EVENTS", add_events, AT(recording.options.sampling.events),
	       "cpu-clock unless named; a marker is PROVIDER:NAME"),
	OPTION('c', "count", "N", set_positive, AT(recording.options.sampling.period),
	       "sample every Nth event, not by frequency"),
	OPTION('q', "quiet", NULL, set_flag, AT(quiet), "print only warnings and errors"),
	OPTION_ALIAS('g', NULL, NULL, set_nothing, 0),
	{},
};

static void settings_free(struct record_settings *settings)
{
	recording_free(&settings->recording);
}

/* The status is that of the last run that did not succeed. */
static int record(struct recorder *recorder, const struct supervisor *supervisor,
		  const struct record_settings *settings)
{
	const struct recording *recording = &settings->recording;
	struct record_totals totals;
	struct error err;
	int status = 0;

	for (uint64_t round = 0; round < recording->warmup + recording->repeat &&
				 !supervisor->interruption && !recorder_is_full(recorder);
	     round++) {
		int this;

		if (!settings->quiet)
			recording_progress(recording, round, &terminal_listener);
		if (!recorder_run(recorder, round < recording->warmup ? RUN_WARM_UP : RUN_RECORDED,
				  &this, &err)) {
			say("%s", err.text);
			if (this != STATUS_RECORDER_FAILED)
				recorder_finish(recorder, &totals, &err);
			return this;
		}
		status = this ?: status;
	}
	if (!recorder_finish(recorder, &totals, &err))
		return say_failure(&err, STATUS_RECORDER_FAILED);
	if (!settings->quiet && totals.bytes)
		say_summary(totals.path ?: recording->options.output, &totals);
	return status;
}

static int run(int argc, char **argv)
{
	AUTO(settings_free) struct record_settings settings = { .recording = RECORDING_INIT };
	struct record_options *wanted = &settings.recording.options;
	AUTO(arguments_free) struct arguments arguments;
	struct listener listener = terminal_listener;
	struct supervisor supervisor;
	struct recorder *recorder;
	struct error err;
	int status;

	if (!arguments_parse(&arguments, &record_command, argc, argv, &settings))
		return arguments.status;
	if (!arguments.words.len && target_is_command(&wanted->sampling.target))
		return command_misused(&record_command,
				       "name a command to record, or a process with -p");
	if (arguments.words.len && !target_is_command(&wanted->sampling.target) &&
	    !arguments.words.at[0][strspn(arguments.words.at[0], "0123456789")])
		return command_misused(
			&record_command,
			"'%s' is no command; put a list of numbers in quotes, or join them with commas",
			arguments.words.at[0]);
	if (!recording_settle(&settings.recording, &terminal_listener, &err))
		return command_misused(&record_command, "%s", err.text);
	wanted->argv = (char *const *)arguments.words.at;
	wanted->output = wanted->output ?: DEFAULT_TRACE;
	wanted->child_output = streq(wanted->output, "-") ? OUTPUT_TO_STDERR : OUTPUT_SHARED;
	if (settings.quiet)
		listener = (struct listener){ .warning = terminal_listener.warning };
	if (!supervisor_start(&supervisor, &err) ||
	    !(recorder = recorder_new(wanted, &supervisor, &listener, &err)))
		return say_failure(&err, STATUS_RECORDER_FAILED);
	status = record(recorder, &supervisor, &settings);
	recorder_free(recorder);
	return status;
}

const struct command record_command = {
	.name = "record",
	.usage = "[OPTION]... [--] COMMAND...\n"
		 "[OPTION]... -p PID|-t TID|-a|-C CPU|--cgroup PATH [-- COMMAND...]",
	.summary = "Sample a command, a running process or the whole system",
	.details = "The trace is " DEFAULT_TRACE
		   " unless named, and an earlier one is kept as FILE.old.\n"
		   "What is already running is recorded until Ctrl-C, or while the command runs.\n"
		   "The exit status is the command's, or 125 if recording failed.",
	.groups = { { .options = options },
		    { .options = recording_options },
		    { .options = target_options },
		    { .options = file_options } },
	.ends_at_command = true,
	.pages = "record heap services python markers probes jit locked-down agent ptrace",
	.examples = { EXAMPLE("Sample a program, with whole stacks", "./app --its-option"),
		      EXAMPLE("Also the time that it waits", "--off-cpu ./app"),
		      EXAMPLE("Also what allocates, and what leaks", "--heap ./app"),
		      EXAMPLE("A running process, for ten seconds", "-p 1234 --duration 10s"),
		      EXAMPLE("Its markers beside the samples", "-e cpu-clock -e 'shop:*' ./app"),
		      EXAMPLE("A service, keeping the last hour in pieces",
			      "-p 1234 --switch-output 5m --switch-max-files 12") },
	.statuses =
		"That of the command, or 128+N if signal N ended it. 125 if recording failed, 126 if the "
		"command could not be run, and 127 if it was not found.",
	.failure_status = STATUS_RECORDER_FAILED,
	.run = run,
};
