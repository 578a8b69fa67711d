#include "reader/views/info/info.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

struct info_settings {
	struct reading reading;
	unsigned as_json;
};

static const struct option options[] = {
	OPTION(0, "format", "text|json", set_choice, offsetof(struct info_settings, as_json),
	       "text is the default"),
	{},
};

static bool write_info(struct profile *profile, const void *settings, const struct screen *screen,
		       struct error *err)
{
	return info_write(profile, ((const struct info_settings *)settings)->as_json, screen, err);
}

static int run(int argc, char **argv)
{
	AUTO(reading_free) struct info_settings settings = {};
	AUTO(arguments_free) struct arguments arguments;

	if (!arguments_parse(&arguments, &info_command, argc, argv, &settings))
		return arguments.status;
	return reading_run(&settings.reading, &arguments, !settings.as_json, write_info, &settings);
}

const struct command info_command = {
	.name = "info",
	.usage = "[OPTION]... [FILE]...",
	.summary = "Describe a trace and its binaries",
	.details = "For each binary it says which key matched, and where the file was found.\n"
		   "FILE is " DEFAULT_TRACE " unless named, and several are added up.",
	.groups = { { .options = options },
		    { .options = input_options },
		    { .options = resolve_options },
		    { .options = display_options } },
	.pages = "binaries",
	.examples = { EXAMPLE("What was recorded, and which binaries were found", ""),
		      EXAMPLE("Look for them in a copy of another machine",
			      "web1.dat --sysroot /mnt/web1") },
	.run = run,
};
