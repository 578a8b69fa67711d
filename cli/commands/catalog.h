/* All the commands. docs/development.md says how to add one. */
#pragma once

#include "cli/commands/names.h"
#include "cli/common/options.h"

#define DECLARE_COMMAND(name) extern const struct command name##_command;
EACH_COMMAND(DECLARE_COMMAND)

/* In the order of help; NULL past the last. */
const struct command *command_at(size_t index);

#define for_each_command(command)                                                                  \
	for (size_t at_ = 0; command_at(at_); at_++)                                               \
		for (const struct command *command = command_at(at_); command; command = NULL)

const struct command *command_find(const char *name);
/* If there is none, it tells the user what might have been meant. */
const struct command *command_find_or_say(const char *name);
