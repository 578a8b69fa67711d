#include "cli/common/options.h"

#include <stdarg.h>

#include "base/io.h"
#include "base/nearest.h"
#include "base/units.h"
#include "cli/common/terminal.h"

#define HELP_COLUMN 30
#define HELP_WIDTH 80

bool set_flag(void *target, struct argument argument, struct error *err)
{
	(void)argument, (void)err;
	*(bool *)target = true;
	return true;
}

bool clear_flag(void *target, struct argument argument, struct error *err)
{
	(void)argument, (void)err;
	*(bool *)target = false;
	return true;
}

bool set_nothing(void *target, struct argument argument, struct error *err)
{
	(void)target, (void)argument, (void)err;
	return true;
}

bool set_string(void *target, struct argument argument, struct error *err)
{
	(void)err;
	*(const char **)target = argument.text;
	return true;
}

bool add_string(void *target, struct argument argument, struct error *err)
{
	return vec_push((struct strings *)target, argument.text) || fail_memory(err);
}

/* A comma between brackets, as in a C++ name, does not separate. */
bool add_strings(void *target, struct argument argument, struct error *err)
{
	const char *start = argument.text;

	for (size_t len = 0, depth = 0;; len++) {
		depth += start[len] == '<' || start[len] == '(';
		depth -= depth && (start[len] == '>' || start[len] == ')');
		if (start[len] && (start[len] != ',' || depth))
			continue;
		argument.text = arena_text(argument.arena, start, len);
		if (!argument.text || !add_string(target, argument, err))
			return fail_memory(err);
		if (!start[len])
			return true;
		start += len + 1;
		len = SIZE_MAX;
	}
}

bool set_count(void *target, struct argument argument, struct error *err)
{
	return parse_count(argument.text, target) ||
	       fail(err, "'%s' is not a whole number", argument.text);
}

bool set_positive(void *target, struct argument argument, struct error *err)
{
	return (parse_count(argument.text, target) && *(uint64_t *)target) ||
	       fail(err, "'%s' is not a whole number above zero, or is too large", argument.text);
}

bool set_size(void *target, struct argument argument, struct error *err)
{
	return parse_size(argument.text, target) ||
	       fail(err, "'%s' is not a size such as 500M or 10G", argument.text);
}

bool set_percent(void *target, struct argument argument, struct error *err)
{
	return parse_percent(argument.text, target) ||
	       fail(err, "'%s' is not a percentage such as 5 or 0.5%%", argument.text);
}

int find_choice(const char *choices, const char *word)
{
	choices += *choices == '[';
	for (int index = 0; *choices; index++) {
		size_t len = strcspn(choices, "|]");

		if (len == strlen(word) && starts_with(choices, word))
			return index;
		choices += len + !!choices[len];
	}
	return -1;
}

static bool refuse_choice(const char *choices, const char *word, struct error *err)
{
	struct nearest nearest = { .typed = word, .takes_starts = true };
	AUTO(arena_free) struct arena arena = {};

	for_each_part (choice, len, choices, "[|]")
		nearest_offer(&nearest, arena_text(&arena, choice, len) ?: "");
	if (nearest.best && *nearest.best)
		return fail(err, "'%s' is not one of %s; did you mean %s?", word, choices,
			    nearest.best);
	return fail(err, "'%s' is not one of %s", word, choices);
}

int command_refuse_word(const struct command *command, const char *choices, const char *word)
{
	struct error err;

	refuse_choice(choices, word, &err);
	return command_misused(command, "%s", err.text);
}

/* Where the value may be left out, 0 means that the option was, so the choices count from 1. */
bool set_choice(void *target, struct argument argument, struct error *err)
{
	const char *choices = argument.option->value;
	int index = argument.text ? find_choice(choices, argument.text) : 0;

	if (index < 0)
		return refuse_choice(argument.option->value, argument.text, err);
	*(unsigned *)target = index + (*choices == '[');
	return true;
}

static void option_help(const struct option *option, FILE *out)
{
	int used = option->letter ?
			   fprintf(out, "  -%c%s", option->letter, option->name ? ", " : "") :
			   fprintf(out, "      ");

	if (option->name)
		used += fprintf(out, "--%s", option->name);
	if (option->value)
		used += fprintf(out, "%s%s", option_is_attached(option) ? "" : " ", option->value);
	if (used + 2 > HELP_COLUMN) {
		fputc('\n', out);
		used = 0;
	}
	for (const char *rest = option->help; *rest; used = 0) {
		const char *end = rest + strlen(rest);

		if (end - rest > HELP_WIDTH - HELP_COLUMN)
			end = memrchr(rest, ' ', HELP_WIDTH - HELP_COLUMN + 1) ?: end;
		fprintf(out, "%*s%.*s\n", HELP_COLUMN - used, "", (int)(end - rest), rest);
		rest = end + !!*end;
	}
}

void command_help(const struct command *command, FILE *out)
{
	const struct example *examples = command->examples;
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

struct option_parser {
	const struct command *command;
	struct arguments *arguments;
	void *settings;
	char **next; /* ends in NULL */
};

/* `attached` is a value in the option's own word. */
static bool apply(struct option_parser *parser, const struct option_group *group,
		  const struct option *option, const char *spelling, const char *attached,
		  struct error *err)
{
	struct argument argument = { .option = option,
				     .text = attached,
				     .arena = &parser->arguments->arena };

	if (attached && !option->value)
		return fail(err, "%s takes no value", spelling);
	if (!attached && option->value && *option->value != '[' && !*parser->next)
		return fail(err, "%s needs a value: %s", spelling, option->value);
	if (!attached && option->value && *parser->next &&
	    (*option->value != '[' || find_choice(option->value, *parser->next) >= 0))
		argument.text = *parser->next++;
	return option->set((char *)parser->settings + group->offset + option->offset, argument,
			   err) ||
	       fail_within(err, "%s", spelling);
}

/* Names are never abbreviated: a new option would break the scripts that did so. */
static bool parse_long(struct option_parser *parser, const char *word, struct error *err)
{
	const char *equals = strchr(word, '=');
	struct path spelling = path_printf("%.*s", (int)strcspn(word, "="), word);
	struct nearest nearest = { .typed = spelling.text + 2, .takes_starts = true };

	for_each_option (group, option, parser->command) {
		if (!option->name)
			continue;
		if (streq(option->name, nearest.typed))
			return apply(parser, group, option, spelling.text,
				     equals ? equals + 1 : NULL, err);
		nearest_offer(&nearest, option->name);
	}
	nearest_offer(&nearest, "help");
	if (nearest.best)
		return fail(err, "there is no option %s; did you mean --%s?", spelling.text,
			    nearest.best);
	return fail(err, "there is no option %s", spelling.text);
}

/* Takes the first of the letters, and moves on past all that it used. */
static bool parse_letter(struct option_parser *parser, const char **letters, struct error *err)
{
	char spelling[] = { '-', *(*letters)++, '\0' };

	for_each_option (group, option, parser->command) {
		const char *attached = option->value && **letters ? *letters : NULL;

		if (option->letter != spelling[1])
			continue;
		*letters = attached ? "" : *letters;
		return apply(parser, group, option, spelling, attached, err);
	}
	return fail(err, "there is no option %s", spelling);
}

static bool parse_word(struct option_parser *parser, const char *word, struct error *err)
{
	if (word[1] == '-')
		return parse_long(parser, word, err);
	/* Taken letter by letter, "-children" would quietly be "-c hildren". */
	for_each_option (group, option, parser->command)
		if (option->name && strlen(option->name) > 3 && streq(option->name, word + 1))
			return fail(err, "there is no option %s; did you mean -%s?", word, word);
	for (word++; *word;)
		if (!parse_letter(parser, &word, err))
			return false;
	return true;
}

bool arguments_parse(struct arguments *arguments, const struct command *command, int argc,
		     char **argv, void *settings)
{
	struct option_parser parser = {
		.command = command, .arguments = arguments, .settings = settings, .next = argv + 1
	};
	struct strings *words = &arguments->words;
	bool in_options = true;
	struct error err;

	*arguments = (struct arguments){};
	if (!vec_extend(words, argc + 1)) {
		arguments->status = command_misused(command, "out of memory");
		return false;
	}
	words->len = 0;
	for (const char *word; (word = *parser.next++);) {
		if (!in_options || word[0] != '-' || !word[1]) {
			words->at[words->len++] = word;
			in_options &= !command->ends_at_command;
		} else if (streq(word, "--")) {
			in_options = false;
		} else if (streq(word, "-h") || streq(word, "--help")) {
			command_help(command, stdout);
			return false;
		} else if (!parse_word(&parser, word, &err)) {
			arguments->status = command_misused(command, "%s", err.text);
			return false;
		}
	}
	return true;
}

void arguments_free(struct arguments *arguments)
{
	vec_free(&arguments->words);
	arena_free(&arguments->arena);
}

int command_misused(const struct command *command, const char *format, ...)
{
	struct error mistake;
	va_list args;

	va_start(args, format);
	vsnprintf(mistake.text, sizeof(mistake.text), format, args);
	va_end(args);
	say("%s (see '" PROGRAM " help %s')", mistake.text, command->name);
	return command->failure_status ?: STATUS_FAILED;
}
