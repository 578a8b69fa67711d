#include "reader/views/check/check.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

struct check_settings {
	struct reading reading;
	bool repairs;
	const char *output;
};

#define AT(member) offsetof(struct check_settings, member)

static const struct option options[] = {
	OPTION(0, "repair", NULL, set_flag, AT(repairs), "write what survives to the file of -o"),
	OPTION('o', "output", "FILE", set_string, AT(output),
	       "the repaired copy; - is standard output"),
	{},
};

static int run(int argc, char **argv)
{
	AUTO(reading_free) struct check_settings settings = {};
	AUTO(arguments_free) struct arguments arguments;
	struct error err;
	int status = 0;

	if (!arguments_parse(&arguments, &check_command, argc, argv, &settings))
		return arguments.status;
	if (!reading_take_inputs(&settings.reading, &arguments, &err))
		return say_failure(&err, STATUS_FAILED);
	if (settings.repairs != !!settings.output)
		return command_misused(&check_command, "--repair and -o go together");
	if (settings.repairs && settings.reading.inputs.len > 1)
		return command_misused(&check_command, "--repair takes one file");
	reading_begin(&settings.reading);
	vec_each (path, &settings.reading.inputs) {
		FILE *out = settings.repairs && streq(settings.output, "-") ? stderr : stdout;
		bool is_sound;

		if (!check_file(*path, &settings.reading.options, settings.output, out,
				&terminal_listener, &is_sound, &err))
			status = say_failure(&err, STATUS_FAILED);
		else if (settings.repairs)
			say("wrote %s", out == stdout ? settings.output : "the repaired copy");
		else if (!is_sound)
			status = status ?: STATUS_GATE;
		fflush(out);
	}
	return status;
}

const struct command check_command = {
	.name = "check",
	.usage = "[OPTION]... [FILE]...",
	.summary = "Verify traces and bundles, or repair one",
	.details = "FILE is " DEFAULT_TRACE " unless named. A repair never touches the original.",
	.groups = { { .options = options }, { .options = input_options } },
	.pages = "damage",
	.examples = { EXAMPLE("Whether a trace or a bundle is sound", "tr.dat slow.tar.zst"),
		      EXAMPLE("Write what survives", "--repair tr.dat -o saved.dat") },
	.statuses =
		"0 if every file is sound or the repaired copy was written, 1 if a file is damaged or unfinished, and 2 if one could not be judged.",
	.run = run,
};
