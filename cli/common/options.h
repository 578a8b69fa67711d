/* Commands and their options, as tables from which both parsing and help are made. */
#pragma once

#include <stdio.h>

#include "base/arena.h"
#include "base/error.h"
#include "base/vec.h"

/* What the user types. It is trtool where the front door is left out. */
#ifndef PROGRAM
#define PROGRAM "tr"
#endif

#define STATUS_GATE 1	/* done, and the answer is no */
#define STATUS_FAILED 2 /* could not do it */

struct argument {
	const struct option *option;
	const char *text; /* NULL if the option takes none, or was given none */
	struct arena *arena;
};

typedef bool option_setter(void *target, struct argument argument, struct error *err);

struct option {
	char letter;
	const char *name;
	/* What help calls the value; NULL if there is none. "[a|b]" takes the next word only if it
	 * fits. */
	const char *value;
	option_setter *set;
	size_t offset;	  /* of its target in the settings */
	const char *help; /* NULL for another spelling, which help leaves out */
};

#define OPTION(l, n, v, s, o, h)                                                                   \
	{                                                                                          \
		.letter = (l), .name = (n), .value = (v), .set = (s), .offset = (o), .help = (h)   \
	}
#define OPTION_ALIAS(l, n, v, s, o) OPTION(l, n, v, s, o, NULL)

/* Its value may be left out, and is never the next word. */
static inline bool option_is_attached(const struct option *option)
{
	return starts_with(option->value, "[=");
}

/* Options that several commands have, and where their part of the settings starts. */
struct option_group {
	const struct option *options; /* ends in one with no setter */
	size_t offset;
};

struct example {
	const char *purpose;
	const char *words; /* that follow the command's name */
};

#define EXAMPLE(p, w)                                                                              \
	{                                                                                          \
		.purpose = (p), .words = (w)                                                       \
	}

struct command {
	const char *name;
	const char *usage; /* a line for each form, without "tr NAME" */
	const char *summary, *details;
	struct option_group groups[8];
	struct example examples[7];
	const char *pages;    /* of docs/, without ".md" and with spaces between them; or NULL */
	const char *statuses; /* for the manual, if they are not the usual 0 and 2 */
	bool ends_at_command; /* the first word that is no option starts another program's */
	int failure_status;   /* if it is not STATUS_FAILED */
	int (*run)(int argc, char **argv);
};

#define for_each_option(group, option, command)                                                    \
	for (const struct option_group *group = (command)->groups; group->options; group++)        \
		for (const struct option *option = group->options; option->set; option++)

/* For the lists in these tables: `part` and the int `len` are each piece between separators. */
#define for_each_part(part, len, text, separators)                                                 \
	for (const char *part = (text); *part; part += strcspn(part, separators), part += !!*part) \
		for (int len = (int)strcspn(part, separators); len >= 0; len = -1)

/* The place of a word in "a|b|c", or -1. */
int find_choice(const char *choices, const char *word);

option_setter set_flag, clear_flag, set_nothing, set_string, add_string, add_strings;
/* The counts are uint64_t; a percentage is a double; a choice is an enum in the order of `value`.
 */
option_setter set_count, set_positive, set_size, set_percent, set_choice;

struct arguments {
	struct strings words; /* that are not options; a NULL follows them */
	struct arena arena;
	int status;
};

/* False if the command should end, with `status`: after a mistake, or after --help. */
bool arguments_parse(struct arguments *arguments, const struct command *command, int argc,
		     char **argv, void *settings);
void arguments_free(struct arguments *arguments);
void command_help(const struct command *command, FILE *out);
/* Tells of a mistake on the command line, and gives the status to end with. */
int command_misused(const struct command *command, const char *format, ...) PRINTF(2, 3);
/* The same, for a word that is none of "a|b|c". */
int command_refuse_word(const struct command *command, const char *choices, const char *word);
