/* Help, manual pages and completion. All are made from the tables that drive the parser. */
#pragma once

#include "cli/common/options.h"

void overview_help(FILE *out);

/* As roff, for man(1). */
void overview_manual(FILE *out);
void command_manual(const struct command *command, FILE *out);

/*
 * For the shells. `words` follow the program's name, and the last is being typed. The first line of
 * the answer is "words", "files", "directories" or "command N", where word N, from 0, begins
 * another program's command line. Each further line is a word that fits, a tab, and what it means.
 * In "--option=VALUE", these are for the value alone.
 */
void complete_words(char *const *words, FILE *out);
