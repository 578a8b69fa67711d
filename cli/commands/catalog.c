#include "cli/commands/catalog.h"

#include "base/nearest.h"
#include "cli/common/terminal.h"
#include "format/chunk.h"

#define ADDRESS(name) &name##_command,

static const struct command *const commands[] = { EACH_COMMAND(ADDRESS) };

/* Commands of perf whose work has another name here. */
static const struct {
	const char *theirs, *ours;
} from_perf[] = {
	{ .theirs = "buildid-cache", .ours = "cache buildid" },
	{ .theirs = "buildid-list", .ours = "info" },
	{ .theirs = "evlist", .ours = "info" },
	{ .theirs = "probe", .ours = "cache uprobe" },
	{ .theirs = "data", .ours = "export" },
};

static int run_version(int argc, char **argv)
{
	AUTO(arguments_free) struct arguments arguments;

	if (!arguments_parse(&arguments, &version_command, argc, argv, NULL))
		return arguments.status;
	printf("%s (trace format %d)\n", PACKAGE_STRING, FORMAT_VERSION);
	return 0;
}

const struct command version_command = {
	.name = "version",
	.usage = " ",
	.summary = "Print the version",
	.details = "Also that of the trace format which it writes.",
	.examples = { EXAMPLE("For a bug report", "") },
	.run = run_version,
};

const struct command *command_at(size_t index)
{
	return index < ARRAY_SIZE(commands) ? commands[index] : NULL;
}

const struct command *command_find(const char *name)
{
	for_each_command (command)
		if (streq(name, command->name))
			return command;
	return NULL;
}

static const char *guess_command(const char *name)
{
	struct nearest nearest = { .typed = name, .takes_starts = true };

	for (size_t i = 0; i < ARRAY_SIZE(from_perf); i++)
		if (streq(name, from_perf[i].theirs))
			return from_perf[i].ours;
	for_each_command (command)
		nearest_offer(&nearest, command->name);
	return nearest.best;
}

const struct command *command_find_or_say(const char *name)
{
	if (command_find(name))
		return command_find(name);
	if (guess_command(name))
		say("there is no command '%s'; did you mean '%s'?", name, guess_command(name));
	else
		say("there is no command '%s' (see '" PROGRAM " help')", name);
	return NULL;
}
