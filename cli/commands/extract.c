#include "recorder/sources/marks/extract.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"
#include "cli/common/recording.h"

static const struct option options[] = {
	OPTION('o', "output", "FILE", set_string, 0, "the trace; - is standard output"),
	{},
};

static int run(int argc, char **argv)
{
	AUTO(arguments_free) struct arguments arguments;
	const char *output = DEFAULT_TRACE;
	struct record_totals totals;
	struct error err;

	if (!arguments_parse(&arguments, &extract_command, argc, argv, &output))
		return arguments.status;
	if (arguments.words.len != 1)
		return command_misused(&extract_command, "name one core dump");
	if (!extract_marks(arguments.words.at[0], output, &terminal_listener, &totals, &err))
		return say_failure(&err, STATUS_FAILED);
	say_summary(output, &totals);
	return 0;
}

const struct command extract_command = {
	.name = "extract",
	.usage = "[-o FILE] CORE",
	.summary = "Get the last hits of markers out of a core dump",
	.details = "The program must have run with TR_MARK_FLIGHT=SIZE. The trace is " DEFAULT_TRACE
		   " unless\n"
		   "named, and an earlier one is kept as FILE.old.",
	.groups = { { .options = options } },
	.pages = "markers",
	.examples = { EXAMPLE("What led up to a crash", "core -o crash.dat") },
	.run = run,
};
