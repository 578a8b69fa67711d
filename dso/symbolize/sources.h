/* The source files behind an address, and what the compiler recorded of their contents. */
#pragma once

#include "dso/symbolize/symbolizer.h"

struct source {
	const char *path;  /* absolute, unless the build hid its directory */
	struct cookie md5; /* absent unless DWARF 5 gives it, as clang's does */
};

struct sources {
	struct source *at;
	size_t len, cap;
};

/*
 * Replaces `out` with the distinct files of the address's places. The symbolizer must have been
 * opened with NAME_INLINES, and owns the paths. False only when out of memory.
 */
bool symbolizer_sources(struct symbolizer *symbolizer, uint64_t address, struct sources *out,
			struct error *err);
