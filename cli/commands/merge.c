#include "base/units.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "reader/views/archive/archive.h"

struct merge_settings {
	struct reading reading;
	const char *output;
};

static const struct option options[] = {
	OPTION('o', "output", "FILE", set_string, offsetof(struct merge_settings, output),
	       "the merged trace; - is standard output"),
	OPTION(0, "search", "DIR", add_string,
	       offsetof(struct merge_settings, reading.options.resolve.search),
	       "look for binaries under DIR too"),
	{},
};

static int run(int argc, char **argv)
{
	AUTO(reading_free) struct merge_settings settings = {};
	struct archive_options archive = { .is_merge = true, .allow_missing = true };
	AUTO(arguments_free) struct arguments arguments;
	struct archive_summary summary;
	struct error err;

	if (!arguments_parse(&arguments, &merge_command, argc, argv, &settings))
		return arguments.status;
	if (!arguments.words.len && !settings.reading.inputs.len)
		return command_misused(&merge_command, "name the traces to merge");
	if (!settings.output)
		return command_misused(&merge_command, "name the merged trace with -o");
	if (!reading_take_inputs(&settings.reading, &arguments, &err))
		return say_failure(&err, STATUS_FAILED);
	archive.traces = settings.reading.inputs;
	archive.output = settings.output;
	reading_begin(&settings.reading);
	if (!archive_write(&archive, &settings.reading.options, &terminal_listener, &summary, &err))
		return say_failure(&err, STATUS_FAILED);
	if (summary.size)
		say("wrote %s (%s): %zu trace%s from %zu host%s%s",
		    streq(archive.output, "-") ? "to standard output" : archive.output,
		    say_size(summary.size).text, summary.origins, plural(summary.origins),
		    summary.hosts, plural(summary.hosts),
		    summary.is_bundle ? ", in a bundle with their binaries" : "");
	return 0;
}

const struct command merge_command = {
	.name = "merge",
	.usage = "-o FILE TRACE...",
	.summary = "Make one trace of several",
	.details =
		"They may be from many machines, or the pieces of one recording. The result is a\n"
		"bundle if any of them is, or if FILE ends in .tar.zst.",
	.groups = { { .options = options }, { .options = input_options } },
	.pages = "fleet",
	.examples = { EXAMPLE("The traces of many hosts as one", "web*.dat -o fleet.dat") },
	.run = run,
};
