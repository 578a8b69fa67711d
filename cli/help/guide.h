/* What help and the manual say of a command beyond its own table: examples, and where to read on.
 */
#pragma once

#include "cli/common/options.h"

#define MOST_EXAMPLES 6

struct example {
	const char *purpose;
	const char *words; /* that follow the command's name */
};

struct guide {
	const char *command;
	const char *pages; /* of docs/, without ".md" and with spaces between them */
	struct example examples[MOST_EXAMPLES + 1];
	const char *statuses; /* NULL if they are the usual 0 and 2 */
};

/* Empty for a command that has none. */
const struct guide *guide_of(const struct command *command);
