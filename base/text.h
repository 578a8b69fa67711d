/*
 * Prints names that come from untrusted files so that they stay text: no escape sequences on a
 * terminal, no stray separators, no formulas in a spreadsheet, and always valid UTF-8.
 */
#pragma once

#include <stdio.h>

#include "base/util.h"

/* Control characters and bytes that are not UTF-8 become \xNN. */
void text_put(FILE *out, const char *text);
/* As text_put(), then a line end. */
void text_put_line(FILE *out, const char *text);
/* The columns that text_put() takes, counting one for each character. */
size_t text_width(const char *text);
/* As text_put(), then spaces up to `width` columns. */
void text_put_padded(FILE *out, const char *text, size_t width);
/* As text_put(), and the ASCII characters in `also` become \xNN too. */
void text_put_without(FILE *out, const char *text, const char *also);
/* One field of a CSV row. */
void text_put_csv(FILE *out, const char *text);
/* A JSON string with its quotes. Bytes that are not UTF-8 become the four characters \xNN. */
void text_put_json(FILE *out, const char *text);
/* One word of a command, quoted as a shell would need it. */
void text_put_shell(FILE *out, const char *text);

#define WARNING_PREFIX "tr: warning: "

/* A message and its line end. Only a line that is indented continues it: any other break came from
 * a name. */
void text_put_message(FILE *out, const char *prefix, const char *text);
