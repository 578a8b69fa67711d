/*
 * A process's command line, as a trace has it. Arguments can hold secrets, so as a rule only those
 * that name a file are kept, and "..." stands where others were.
 */
#pragma once

#include "recorder/core/tasks.h"

/* Of the words as the process has them; the rest are not looked at. */
#define MOST_ARGUMENT_BYTES (128 * KIB)

/* All that can only be had while the process runs that program. */
struct command_line {
	struct buffer words;	  /* each ends in NUL, unless it was cut */
	int directory, root;	  /* that its paths are relative to, or -1 */
	bool is_named_after_file; /* the first word is how the name of its program's file begins */
};

#define COMMAND_LINE_INIT                                                                          \
	{                                                                                          \
		.directory = -1, .root = -1                                                        \
	}

/*
 * False if it is not to be had. There are no words while an exec is under way, nor after an exit.
 * It asks one thread, since a leader that has ended shows nothing.
 */
bool command_line_read(struct command_line *line, uint32_t tid);
/* From what a process has told of itself as it started: its directory and then its words. */
void command_line_adopt(struct command_line *line, uint32_t pid, const char *comm,
			struct cursor told);
void command_line_free(struct command_line *line);

/* For a shell, and for the caller to free. NULL if there are no words, or no memory. */
char *command_line_text(const struct command_line *line, const char *comm,
			const struct argument_policy *policy);
/* Both steps, for a process that is known not to exec meanwhile. */
char *command_line_of(uint32_t tid, const char *comm, const struct argument_policy *policy);
