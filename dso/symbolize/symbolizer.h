/*
 * Turns the addresses of one binary into names, from whatever it has: symbol tables, PLT stubs,
 * Go's tables, DWARF and, failing those, the bounds that its unwind tables give. Each is read only
 * once an address needs it. A form that cannot be read earns one warning and costs only itself.
 *
 * One symbolizer serves one thread. Several may share descriptors, which are only read with pread.
 */
#pragma once

#include "base/error.h"
#include "base/place.h"
#include "base/range_sort.h"
#include "dso/dwarf/links.h"

enum name_detail {
	NAME_FUNCTIONS, /* no DWARF unless there is no symbol */
	NAME_INLINES,	/* also inlined frames, with files and lines */
};

/* The files may be parked. Borrows the label and the listener. Fails only for lack of memory. */
struct symbolizer *symbolizer_open(const struct dso_files *files, enum name_detail detail,
				   const struct listener *listener, struct error *err);

/*
 * Replaces `out` with the places of `address`, an ELF virtual address inside an instruction: none
 * if nothing is known. Each has the line that is executing in it, which for all but the last is a
 * call site. Strings live until symbolizer_close(). False only when out of memory.
 *
 * The unit of a private function is the base name of the file that defines it where DWARF is read,
 * and of the file that was compiled where only symbols are. The second util.c is util.c#2.
 */
bool symbolizer_lookup(struct symbolizer *symbolizer, uint64_t address, struct places *out,
		       struct error *err);

/* A source file, and what the compiler recorded of its contents. */
struct dwarf_source {
	const char *path;  /* absolute, unless the build hid its directory */
	struct cookie md5; /* absent unless DWARF 5 gives it, as clang's does */
};

struct dwarf_sources {
	struct dwarf_source *at;
	size_t len, cap;
};

/*
 * Replaces `out` with the distinct files of the address's places. The symbolizer must have been
 * opened with NAME_INLINES, and owns the paths. False only when out of memory.
 */
bool symbolizer_sources(struct symbolizer *symbolizer, uint64_t address, struct dwarf_sources *out,
			struct error *err);

/*
 * Appends the range of the function that holds `address`, and those of its hot or cold parts; none
 * if its bounds are not known. Each starts with an instruction. Parts are found by their names, so
 * one may be a namesake's. False only when out of memory.
 */
bool symbolizer_extents(struct symbolizer *symbolizer, uint64_t address, struct ranges *out,
			struct error *err);

/*
 * The name of the symbol or the PLT stub that holds `address`, or "". It reads no DWARF. NULL when
 * out of memory.
 */
const char *symbolizer_symbol(struct symbolizer *symbolizer, uint64_t address);

/* For those who read more of the binary. The second is NULL if it has no DWARF. */
struct dso_module *symbolizer_module(struct symbolizer *symbolizer);
struct dwarf_units *symbolizer_units(struct symbolizer *symbolizer);

void symbolizer_close(struct symbolizer *symbolizer);
