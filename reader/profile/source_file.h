/* Finds a source file, and judges whether it is still what was compiled. */
#pragma once

#include "dso/symbolize/symbolizer.h"
#include "reader/profile/profile.h"

/* From the least trusted to the most. */
enum source_state {
	SOURCE_MISSING,
	SOURCE_WITHHELD,  /* it is there, but only a binary from outside says that it is source */
	SOURCE_CHANGED,	  /* it fails the compiler's MD5, or a script has another size */
	SOURCE_NEWER,	  /* than the binary, or than the script that ran */
	SOURCE_UNCHECKED, /* there is neither an MD5 nor an mtime to hold it against */
	SOURCE_OLDER,
	SOURCE_SAME, /* by the compiler's MD5, or by a script's size and mtime */
};

struct source_file {
	struct dwarf_source source;
	bool is_script;
	enum source_state state;
	const char *read_from; /* NULL if it is missing or withheld */
	struct buffer text;
	struct strings lines;
};

/*
 * Opens the most trusted copy of file->source, and sets `state` and `read_from`: of those in the
 * profile's bundles, under `directories`, under the sysroot and at its own path, the first. Without
 * one, `fd` is -1. False when out of memory.
 */
bool source_file_open(struct source_file *file, struct profile *profile, const struct dso *dso,
		      const struct strings *directories, int *fd);
/* The same, and reads it. */
bool source_file_load(struct source_file *file, struct profile *profile, const struct dso *dso,
		      const struct strings *directories);
void source_file_free(struct source_file *file);

/* Counted from 1. NULL if the file has no such line. */
static inline const char *source_file_line(const struct source_file *file, uint64_t number)
{
	return number && number <= file->lines.len ? file->lines.at[number - 1] : NULL;
}
