#include <ctype.h>

#include "base/io.h"
#include "cli/commands/catalog.h"
#include "cli/help/help.h"
#include "reader/trace/wall.h"
#include "recorder/sources/event.h"

struct completion {
	const struct command *command;
	const char *typed;
	int kept; /* of `typed`: the items of a list that are finished */
	struct buffer offers;
	const char *also; /* what the shell should offer beside them */
};

static void offer(struct completion *completion, const char *word, int len, const char *meaning)
{
	struct path line =
		path_printf("\n%.*s%.*s\t", completion->kept, completion->typed, len, word);

	if (starts_with(line.text + 1, completion->typed) &&
	    !strstr(buffer_text(&completion->offers), line.text))
		buffer_printf(&completion->offers, "%s%s", line.text, meaning);
}

static void offer_word(struct completion *completion, const char *word, const char *meaning)
{
	offer(completion, word, (int)strlen(word), meaning);
}

/* Of "a|b|NAME", those that stand for themselves. */
static void offer_choices(struct completion *completion, const char *choices)
{
	for_each_part (choice, len, choices, "[|]")
		if (islower(*choice))
			offer(completion, choice, len, "");
}

static void offer_commands(struct completion *completion)
{
	for_each_command (command)
		offer_word(completion, command->name, command->summary);
}

static void offer_options(struct completion *completion)
{
	for_each_option (group, option, completion->command) {
		if (option->help && option->name)
			offer_word(completion, path_printf("--%s", option->name).text,
				   option->help);
		if (option->help && option->letter && (completion->typed[1] || !option->name))
			offer_word(completion, path_printf("-%c", option->letter).text,
				   option->help);
	}
	offer_word(completion, "--help", "print the options and examples");
}

static void offer_events(struct completion *completion)
{
	for (size_t i = 0; event_kind_at(i); i++)
		offer_word(completion, event_kind_at(i)->name, "");
	/* Those that run a command record; all others read, and find these too. */
	if (!completion->command->ends_at_command)
		offer_choices(completion,
			      WALL_EVENT "|" LATENCY_EVENT "|" OFF_CPU_EVENT "|" CPU_WAIT_EVENT
					 "|" ALLOC_EVENT "|" PEAK_EVENT "|" LEAK_EVENT);
}

static void offer_values(struct completion *completion, const struct option *option)
{
	const char *comma = strrchr(completion->typed, ',');

	completion->kept = comma ? (int)(comma + 1 - completion->typed) : 0;
	if (strchr(option->value, '|')) {
		offer_choices(completion, option->value);
	} else if (option->name && streq(option->name, "event")) {
		offer_events(completion);
	} else if (streq(option->value, "KEYS")) {
		/* Its help is the list of them. */
		for_each_part (key, len, option->help, ", ")
			if (len)
				offer(completion, key, (int)MIN((size_t)len, strcspn(key, ":") + 1),
				      "");
	} else if (streq(option->value, "DIR")) {
		completion->also = "directories";
	} else if (starts_with(option->value, "FILE") || streq(option->value, "PATH") ||
		   streq(option->value, "PROGRAM")) {
		completion->also = "files";
	}
}

/* Follows one form of the usage, such as "sdt|uprobe del FILE...", past the operands so far. */
static void offer_from_form(struct completion *completion, const char *form,
			    const struct strings *operands)
{
	size_t at = 0;

	for_each_part (part, len, form, " ") {
		struct path token = path_printf("%.*s", len, part);

		if (!len || streq(token.text, "[OPTION]..."))
			continue;
		if (!islower(*part)) {
			if (strstr(part, "FILE") || strstr(part, "TRACE") || strstr(part, "PATH") ||
			    strstr(part, "OLD") || strstr(part, "CORE"))
				completion->also = "files";
			return;
		}
		if (at == operands->len) {
			offer_choices(completion, token.text);
			return;
		}
		if (find_choice(token.text, operands->at[at++]) < 0)
			return;
	}
}

static void offer_operands(struct completion *completion, const struct strings *operands)
{
	if (completion->command == &help_command) {
		if (!operands->len)
			offer_commands(completion);
		return;
	}
	for_each_part (form, len, completion->command->usage, "\n")
		offer_from_form(completion, path_printf("%.*s", len, form).text, operands);
}

static const struct option *find_option(const struct command *command, char letter,
					const char *name)
{
	for_each_option (group, option, command)
		if (name ? option->name && streq(option->name, name) : option->letter == letter)
			return option;
	return NULL;
}

/* The option that may take the word after this one as its value. */
static const struct option *find_waiting(const struct command *command, const char *word)
{
	const struct option *option = word[1] == '-' ? find_option(command, 0, word + 2) : NULL;

	if (word[1] == '-')
		return option && option->value && !option_is_attached(option) ? option : NULL;
	while (*++word && (option = find_option(command, *word, NULL)))
		if (option->value)
			return word[1] ? NULL : option;
	return NULL;
}

static void offer_attached(struct completion *completion, const char *equals)
{
	const char *name = completion->typed + 2;
	const struct option *option = find_option(
		completion->command, 0, path_printf("%.*s", (int)(equals - name), name).text);

	completion->typed = equals + 1;
	if (option && option->value)
		offer_values(completion, option);
}

/* Reads the words as the parser will. Gives the index of another program's command, or else 0. */
static size_t offer_arguments(struct completion *completion, char *const *words)
{
	const struct command *command = completion->command;
	AUTO_VEC struct strings operands = {};
	const char *typed = completion->typed;
	const struct option *waiting = NULL;
	bool in_options = true;
	size_t at;

	for (at = 1; words[at + 1]; at++) {
		const char *word = words[at];
		bool is_value = waiting &&
				(*waiting->value != '[' || find_choice(waiting->value, word) >= 0);

		waiting = NULL;
		if (is_value)
			continue;
		if (in_options && streq(word, "--"))
			in_options = false;
		else if (in_options && word[0] == '-' && word[1])
			waiting = find_waiting(command, word);
		else if (command->ends_at_command)
			return at;
		else if (!vec_push(&operands, word))
			return 0;
	}
	if (waiting)
		offer_values(completion, waiting);
	if (waiting && *waiting->value != '[')
		return 0;
	if (in_options && starts_with(typed, "--") && strchr(typed, '='))
		offer_attached(completion, strchr(typed, '='));
	else if (in_options && *typed == '-')
		offer_options(completion);
	else if (command->ends_at_command)
		return at;
	else
		offer_operands(completion, &operands);
	return 0;
}

void complete_words(char *const *words, FILE *out)
{
	struct completion completion = { .typed = "", .also = "words" };
	size_t count = 0, foreign = 0;

	while (words[count])
		completion.typed = words[count++];
	if (count < 2)
		offer_commands(&completion);
	else if ((completion.command = command_find(words[0])))
		foreign = offer_arguments(&completion, words);
	if (foreign)
		fprintf(out, "command %zu\n", foreign);
	else
		fprintf(out, "%s%s\n", completion.also, buffer_text(&completion.offers));
	buffer_free(&completion.offers);
}
