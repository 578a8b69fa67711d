/*
 * Takes printf's formats apart. The marker library uses this too, from signal handlers, so it
 * allocates nothing and needs no locale.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* These end up in programs that link the static library, among the programs' own names. */
#define format_next tr__format_next
#define utf8_encode tr__utf8_encode
#define mark_glob_matches tr__glob_matches

enum conversion_length {
	LENGTH_NONE,
	LENGTH_CHAR,
	LENGTH_SHORT,
	LENGTH_LONG,
	LENGTH_LONG_LONG, /* for a floating conversion, long double */
	LENGTH_SIZE,
};

#define NO_ARGUMENT (-1)

/* Arguments are counted from 0. */
struct conversion {
	char letter;   /* 0 if the format ends before there is one */
	char flags[6]; /* of "-+ #0" */
	enum conversion_length length;
	int width, precision; /* -1 if not given as a number */
	int argument, width_argument, precision_argument;
};

struct format_scan {
	const char *at;
	int next_argument;
	bool has_positions; /* as in %2$d */
};

/*
 * Passes over plain text, whose length it gives, and the conversion after it. False if that is not
 * one that a marker may have.
 */
bool format_next(struct format_scan *scan, size_t *text_length, struct conversion *conversion);

/* Gives the length, which is 1 to 4. What is no character becomes U+FFFD. */
size_t utf8_encode(uint32_t code, unsigned char *bytes);

/* With * and ?. */
bool mark_glob_matches(const char *glob, const char *name);
