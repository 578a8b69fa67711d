/*
 * ELF files that lie uncompressed within other files, as in a zip archive or behind a launcher.
 * Such a file is known by the path of its container, a '!', and its name there.
 */
#pragma once

#include "base/io.h"
#include "base/range.h"

#define EMBEDDED_MARK "!"

/* Both are offsets in the container. */
struct embedded_elf {
	struct range bytes;
	struct range code; /* around its executable segments */
};

/* False unless a whole linked, little-endian ELF file starts there. */
bool embedded_at(int container, uint64_t start, struct embedded_elf *out);
/* The last that starts within `starts`. */
bool embedded_find_last(int container, struct range starts, struct embedded_elf *out);

/* "/lib/libfoo.so" for an entry of a zip archive, or else its offset, as in "0x4000". */
struct path embedded_name(int container, const struct embedded_elf *file);
/* A copy of the file that such a path stands for, or -1 with errno set. */
int embedded_open(const char *path);
