/* Lists of words in one string, with a bar behind each. */
#pragma once

#include "base/util.h"

#define words_each(word, len, list)                                                                \
	for (const char *word = (list); ((len) = strcspn(word, "|")), *word; word += (len) + 1)

static inline bool starts_with_one(const char *text, const char *list)
{
	size_t len;

	words_each (word, len, list)
		if (strncmp(text, word, len) == 0)
			return true;
	return false;
}

static inline bool contains_one(const char *text, const char *list)
{
	size_t len, size = strlen(text);

	words_each (word, len, list)
		if (memmem(text, size, word, len))
			return true;
	return false;
}

static inline bool is_one_of(const char *text, const char *list)
{
	size_t len;

	words_each (word, len, list)
		if (strncmp(text, word, len) == 0 && !text[len])
			return true;
	return false;
}
