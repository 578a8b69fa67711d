#include "cli/help/help.h"

#include "cli/commands/catalog.h"

void overview_help(FILE *out)
{
	fputs("Usage: " PROGRAM " COMMAND [OPTION]...\n\n"
	      "A profiler for Linux. Start with '" PROGRAM " record ./app', then '" PROGRAM
	      " report'.\n\n",
	      out);
	for_each_command (command)
		fprintf(out, "  %-9s %s\n", command->name, command->summary);
	fputs("\n'" PROGRAM
	      " help COMMAND' gives options and examples; 'man trtool' has the rest.\n",
	      out);
	if (streq(PROGRAM, "tr"))
		fputs("The program is trtool. 'tr' leads to it for these words, and to the usual tr\n"
		      "for all others.\n",
		      out);
}

static const struct option options[] = {
	OPTION(0, "format", "text|man", set_choice, 0, "text is the default; man is a manual page"),
	{},
};

static int run(int argc, char **argv)
{
	AUTO(arguments_free) struct arguments arguments;
	const struct command *command;
	unsigned as_manual = 0;

	if (!arguments_parse(&arguments, &help_command, argc, argv, &as_manual))
		return arguments.status;
	if (!arguments.words.len) {
		(as_manual ? overview_manual : overview_help)(stdout);
		return 0;
	}
	command = command_find_or_say(arguments.words.at[0]);
	if (!command)
		return STATUS_FAILED;
	(as_manual ? command_manual : command_help)(command, stdout);
	return 0;
}

const struct command help_command = {
	.name = "help",
	.usage = "[OPTION]... [COMMAND]",
	.summary = "Explain a command",
	.details = "With no command, it lists them all.",
	.groups = { { .options = options } },
	.pages = "from-perf",
	.examples = { EXAMPLE("The options of record", "record"),
		      EXAMPLE("Its manual page, where none is installed",
			      "--format man record | man -l -") },
	.run = run,
};
