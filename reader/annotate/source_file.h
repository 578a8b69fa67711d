/* Finds a source file, and judges whether it is still what was compiled. */
#pragma once

#include "dso/names/sources.h"
#include "reader/profile.h"

/* From the least trusted to the most. */
enum source_state {
	SOURCE_MISSING,
	SOURCE_CHANGED,	  /* it fails the compiler's MD5 */
	SOURCE_NEWER,	  /* than the binary */
	SOURCE_UNCHECKED, /* there is neither an MD5 nor an mtime to hold it against */
	SOURCE_OLDER,
	SOURCE_SAME, /* by the compiler's MD5 */
};

struct source_file {
	struct source source;
	enum source_state state;
	const char *read_from; /* NULL if it is missing */
	struct buffer text;
	struct strings lines;
};

/* Opens only what could be source, and cannot block a reader; else -1. */
int source_open(const char *path);
enum source_state source_judge(int fd, const struct source *source, const struct identity *binary);

/*
 * Reads the most trusted copy of file->source: of those in the profile's bundles, under
 * `directories`, under the sysroot and at its own path, the first. False when out of memory.
 */
bool source_file_load(struct source_file *file, struct profile *profile,
		      const struct identity *binary, const struct strings *directories);
void source_file_free(struct source_file *file);

/* Counted from 1. NULL if the file has no such line. */
static inline const char *source_file_line(const struct source_file *file, uint64_t number)
{
	return number && number <= file->lines.len ? file->lines.at[number - 1] : NULL;
}
