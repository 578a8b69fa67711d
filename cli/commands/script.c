#include "reader/views/script/script.h"
#include "cli/commands/catalog.h"
#include "cli/common/reading.h"

struct script_settings {
	struct reading reading;
	struct script_options script;
	unsigned format;
};

#define AT(member) offsetof(struct script_settings, member)

static const struct option options[] = {
	OPTION(0, "format", "text|jsonl", set_choice, AT(format), "text is the default"),
	OPTION('e', "event", "NAME", set_string, AT(script.event),
	       "only this event; a glob for markers"),
	OPTION('G', "hide-call-graph", NULL, set_flag, AT(script.hide_stacks),
	       "only the innermost frame"),
	OPTION(0, "lines", NULL, set_flag, AT(script.with_frames),
	       "give each frame's file and line"),
	OPTION(0, "show-mmap-events", NULL, set_flag, AT(script.show_mappings), "also mappings"),
	OPTION(0, "show-task-events", NULL, set_flag, AT(script.show_tasks),
	       "also forks, execs, names and exits"),
	OPTION(0, "show-lost-events", NULL, set_flag, AT(script.show_losses),
	       "also losses, where they happened"),
	{},
};

static void settings_free(struct script_settings *settings)
{
	reading_free(&settings->reading);
	selection_free(&settings->script.selection);
}

static bool write_script(struct profile *profile, const void *settings, const struct screen *screen,
			 struct error *err)
{
	return script_write(profile, settings, screen, err);
}

static int run(int argc, char **argv)
{
	AUTO(settings_free) struct script_settings settings = {};
	AUTO(arguments_free) struct arguments arguments;

	if (!arguments_parse(&arguments, &script_command, argc, argv, &settings))
		return arguments.status;
	settings.script.as_jsonl = settings.format;
	settings.reading.options.is_live = true;
	return reading_run(&settings.reading, &arguments, !settings.script.as_jsonl, write_script,
			   &settings.script);
}

const struct command script_command = {
	.name = "script",
	.usage = "[OPTION]... [FILE]...",
	.summary = "Print every event, in time order",
	.details = "Stacks come innermost frame first. FILE is " DEFAULT_TRACE " unless named.",
	.groups = { { .options = options },
		    { .options = input_options },
		    { .options = selection_options, .offset = AT(script.selection) },
		    { .options = filter_options },
		    { .options = resolve_options },
		    { .options = display_options } },
	.pages = "report markers",
	.examples = { EXAMPLE("Each sample with its files and lines", "--lines"),
		      EXAMPLE("The hits of some markers, for a program to read",
			      "-e 'shop:*' --format jsonl") },
	.run = run,
};
