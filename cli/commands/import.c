#include "base/output.h"
#include "base/units.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "reader/profile/gaps.h"

struct import_settings {
	struct reading reading;
	const char *output;
};

#define AT(member) offsetof(struct import_settings, member)

static const struct option options[] = {
	OPTION('i', "input", "FILE", add_string, AT(reading.inputs),
	       "perf's recording; - is standard input"),
	OPTION('o', "output", "FILE", set_string, AT(output), "the trace; - is standard output"),
	{},
};

/* Reading the trace back gives the very warnings that a report will. */
static bool keep_trace(const struct import_settings *settings, struct error *err)
{
	AUTO(output_close) struct output output = { .draft = DRAFT_INIT };
	AUTO(profile_free) struct profile profile = {};
	const struct trace *trace = &profile.trace;
	const char *path = settings->reading.inputs.at[0];
	uint64_t samples = 0;

	if (input_is_output(path, settings->output))
		return fail(err, "the output would replace %s", path);
	if (!output_open(&output, settings->output, err) ||
	    !profile_load(&profile, path, &settings->reading.options, &terminal_listener, err))
		return false;
	if (!trace->input.converted_size)
		return fail(err, "%s is not perf.data; every command reads it as it is",
			    trace->input.name);
	profile_tell_gaps(&profile, NULL, &terminal_listener);
	lseek(trace->input.fd, 0, SEEK_SET);
	if (!copy_stream(trace->input.fd, output.draft.fd))
		return fail_errno(err, "cannot write %s", settings->output);
	if (!output_publish(&output, OUTPUT_KEEP_OLD, err))
		return false;
	vec_each (event, &trace->events)
		samples += event->cost.samples;
	say("wrote %s (%s, from %s): %s",
	    streq(settings->output, "-") ? "the trace" : settings->output,
	    say_size(lseek(trace->input.fd, 0, SEEK_END)).text,
	    say_size(trace->input.converted_size).text, say_counted(samples, "sample").text);
	return true;
}

static int run(int argc, char **argv)
{
	AUTO(reading_free) struct import_settings settings = { .output = DEFAULT_TRACE };
	AUTO(arguments_free) struct arguments arguments;
	struct strings *inputs = &settings.reading.inputs;
	struct error err;

	if (!arguments_parse(&arguments, &import_command, argc, argv, &settings))
		return arguments.status;
	if (inputs->len + arguments.words.len > 1)
		return command_misused(&import_command,
				       "name one recording; 'tr merge' makes one trace of several");
	if (!inputs->len &&
	    !vec_push(inputs, arguments.words.len ? arguments.words.at[0] : PERF_RECORDING))
		return command_misused(&import_command, "out of memory");
	reading_begin(&settings.reading);
	return keep_trace(&settings, &err) ? 0 : say_failure(&err, STATUS_FAILED);
}

const struct command import_command = {
	.name = "import",
	.usage = "[OPTION]... [FILE]",
	.summary = "Convert perf.data into a trace",
	.details =
		"Every reading command opens perf.data as it is; this keeps the result, which is\n"
		"smaller and quicker to read. FILE is " PERF_RECORDING
		" and the trace is " DEFAULT_TRACE " unless\n"
		"named, and an earlier trace is kept as NAME.old. Stack dumps are unwound now, so\n"
		"the binaries must be at hand.",
	.groups = { { .options = options }, { .options = resolve_options } },
	.pages = "import from-perf binaries",
	.examples = { EXAMPLE("Keep perf.data as tr.dat", ""),
		      EXAMPLE("Another recording, under another name", "old.data -o app.dat"),
		      EXAMPLE("Unwind with the binaries of another machine",
			      "web1.data --sysroot /mnt/web1") },
	.run = run,
};
