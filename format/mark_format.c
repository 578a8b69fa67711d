#include "format/mark_format.h"

#include <string.h>

#include "format/mark_memory.h"

#define LARGEST_NUMBER 99999

/* -1 if there is none. */
static int take_number(const char **at)
{
	int number = -1;

	for (; **at >= '0' && **at <= '9'; ++*at) {
		number = (number < 0 ? 0 : number) * 10 + (**at - '0');
		number = number > LARGEST_NUMBER ? LARGEST_NUMBER : number;
	}
	return number;
}

/* The N of "N$", less 1. */
static int take_position(struct format_scan *scan)
{
	const char *at = scan->at;
	int position = take_number(&at);

	if (position < 1 || *at != '$')
		return NO_ARGUMENT;
	scan->at = at + 1;
	scan->has_positions = true;
	return position - 1;
}

static void take_amount(struct format_scan *scan, int *number, int *argument)
{
	if (*scan->at != '*') {
		*number = take_number(&scan->at);
		return;
	}
	scan->at++;
	*argument = take_position(scan);
	if (*argument == NO_ARGUMENT)
		*argument = scan->next_argument++;
}

static enum conversion_length take_length(const char **at)
{
	char first = *(*at)++;
	bool is_double = (first == 'h' || first == 'l') && **at == first;

	*at += is_double;
	if (first == 'h')
		return is_double ? LENGTH_CHAR : LENGTH_SHORT;
	if (first == 'l' && !is_double)
		return LENGTH_LONG;
	if (first && strchr("lLqj", first))
		return LENGTH_LONG_LONG;
	if (first && strchr("zZt", first))
		return LENGTH_SIZE;
	--*at;
	return LENGTH_NONE;
}

/* ' and I ask for a locale's digits. Text is made in the C locale, where they mean nothing. */
static void take_flags(const char **at, char *flags)
{
	for (; **at && strchr("-+ #0'I", **at); ++*at)
		if (**at != '\'' && **at != 'I' && !strchr(flags, **at))
			flags[strlen(flags)] = **at;
}

bool format_next(struct format_scan *scan, size_t *text_length, struct conversion *conversion)
{
	*conversion = (struct conversion){ .width = -1,
					   .precision = -1,
					   .argument = NO_ARGUMENT,
					   .width_argument = NO_ARGUMENT,
					   .precision_argument = NO_ARGUMENT };
	*text_length = strcspn(scan->at, "%");
	scan->at += *text_length;
	if (!*scan->at)
		return true;
	scan->at++;
	conversion->argument = take_position(scan);
	take_flags(&scan->at, conversion->flags);
	take_amount(scan, &conversion->width, &conversion->width_argument);
	if (*scan->at == '.') {
		scan->at++;
		take_amount(scan, &conversion->precision, &conversion->precision_argument);
		if (conversion->precision < 0 && conversion->precision_argument == NO_ARGUMENT)
			conversion->precision = 0;
	}
	conversion->length = take_length(&scan->at);
	if (!*scan->at || !strchr("diouxXbBcCsSpeEfFgGaAm%", *scan->at))
		return false;
	conversion->letter = *scan->at++;
	if (conversion->letter == 'C' || conversion->letter == 'S') {
		conversion->letter += 'a' - 'A';
		conversion->length = LENGTH_LONG;
	}
	if (conversion->letter == '%' || conversion->letter == 'm')
		conversion->argument = NO_ARGUMENT;
	else if (conversion->argument == NO_ARGUMENT)
		conversion->argument = scan->next_argument++;
	return !(scan->has_positions && scan->next_argument) &&
	       conversion->argument < MARK_MAX_ARGUMENTS &&
	       conversion->width_argument < MARK_MAX_ARGUMENTS &&
	       conversion->precision_argument < MARK_MAX_ARGUMENTS;
}

size_t utf8_encode(uint32_t code, unsigned char *bytes)
{
	size_t size;

	if (code > 0x10ffff || code >> 11 == 0xd800 >> 11)
		code = 0xfffd;
	size = 1 + (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
	for (size_t i = size - 1; i; i--, code >>= 6)
		bytes[i] = 0x80 | (code & 0x3f);
	bytes[0] = size == 1 ? code : code | 0xff00 >> size;
	return size;
}

bool mark_glob_matches(const char *glob, const char *name)
{
	const char *after_star = NULL, *resume = NULL;

	while (*name) {
		if (*glob == '*') {
			after_star = ++glob;
			resume = name;
		} else if (*glob == '?' || *glob == *name) {
			glob++;
			name++;
		} else if (after_star) {
			glob = after_star;
			name = ++resume;
		} else {
			return false;
		}
	}
	return !glob[strspn(glob, "*")];
}
