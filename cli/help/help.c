#include "cli/help/help.h"

#include "cli/catalog.h"
#include "cli/help/guide.h"

#define HELP_COLUMN 30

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

static void option_help(const struct option *option, FILE *out)
{
	int used = option->letter ?
			   fprintf(out, "  -%c%s", option->letter, option->name ? ", " : "") :
			   fprintf(out, "      ");

	if (option->name)
		used += fprintf(out, "--%s", option->name);
	if (option->value)
		used += fprintf(out, " %s", option->value);
	if (used + 2 > HELP_COLUMN) {
		fputc('\n', out);
		used = 0;
	}
	fprintf(out, "%*s%s\n", HELP_COLUMN - used, "", option->help);
}

void command_help(const struct command *command, FILE *out)
{
	const struct example *examples = guide_of(command)->examples;
	const char *gap = "\n";

	for_each_part (form, len, command->usage, "\n")
		fprintf(out, "%s " PROGRAM " %s %.*s\n",
			form == command->usage ? "Usage:" : "      ", command->name, len, form);
	fprintf(out, "\n%s.\n%s\n", command->summary, command->details);
	for_each_option (group, option, command) {
		if (!option->help)
			continue;
		fputs(gap, out);
		gap = "";
		option_help(option, out);
	}
	if (examples->purpose)
		fputs("\nExamples:\n", out);
	for (const struct example *example = examples; example->purpose; example++)
		fprintf(out, "  # %s\n  " PROGRAM " %s%s%s\n", example->purpose, command->name,
			*example->words ? " " : "", example->words);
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
	.failure_status = STATUS_FAILED,
	.run = run,
};
