#include "reader/profile/command_text.h"

#include <stdio.h>

#define LEFT_OUT "..."

enum brevity {
	BRIEF_PROGRAM,
	BRIEF_OPTIONS,
	BRIEF_PATHS,
};

/* Up to the first blank that no quote or backslash protects. */
static size_t word_length(const char *text)
{
	bool is_quoted = false;
	size_t len = 0;

	for (; text[len] && (is_quoted || text[len] != ' '); len++) {
		is_quoted ^= text[len] == '\'';
		len += !is_quoted && text[len] == '\\' && text[len + 1];
	}
	return len;
}

/* The length of a path's directory. A word in quotes may be a script, and so has none. */
static size_t directory_length(const char *word, size_t len)
{
	const char *slash = len && *word != '\'' ? memrchr(word, '/', len - 1) : NULL;

	return slash ? slash + 1 - word : 0;
}

static bool has_word(const char *text, const char *name, size_t name_len)
{
	for (size_t len; *text; text += len + !!text[len]) {
		size_t skip = directory_length(text, len = word_length(text));

		if (len - skip == name_len && !memcmp(text + skip, name, name_len))
			return true;
	}
	return false;
}

/* False if it does not fit. `out` then has one byte more than does. */
static bool abridge(const char *command, enum brevity brevity, size_t width, struct path *out)
{
	size_t used = 0, len;

	out->text[0] = '\0';
	for (const char *word = command; *word && used <= width; word += len + !!word[len]) {
		size_t directory = directory_length(word, len = word_length(word));
		size_t skip =
			(word == command ? *word == '/' : brevity >= BRIEF_PATHS) ? directory : 0;
		bool is_gap = (len == strlen(LEFT_OUT) && starts_with(word, LEFT_OUT)) ||
			      (word != command &&
			       (*word == '-' ? brevity >= BRIEF_OPTIONS :
					       !directory && has_word(out->text, word, len)));

		if (!is_gap || !ends_with(out->text, " " LEFT_OUT))
			used += snprintf(out->text + used, width + 2 - used, "%s%.*s",
					 used ? " " : "",
					 (int)(is_gap ? strlen(LEFT_OUT) : len - skip),
					 is_gap ? LEFT_OUT : word + skip);
	}
	return used <= width;
}

struct path command_shorten(const char *command, size_t width)
{
	struct path out;
	size_t end;

	width = MIN(MAX(width, strlen(LEFT_OUT)), sizeof(out.text) - 2);
	for (enum brevity brevity = BRIEF_PROGRAM; brevity <= BRIEF_PATHS; brevity++)
		if (abridge(command, brevity, width, &out))
			return out;
	/* Not in the middle of a character. */
	for (end = width - strlen(LEFT_OUT); end && (out.text[end] & 0xc0) == 0x80;)
		end--;
	memcpy(out.text + end, LEFT_OUT, sizeof(LEFT_OUT));
	return out;
}
