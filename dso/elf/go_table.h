/*
 * The table that Go's runtime keeps of its own functions, .gopclntab, in the layouts of Go 1.16 and
 * later. Stripping leaves it, and it has names, lines, inlined calls and the sizes of frames.
 */
#pragma once

#include "base/place.h"
#include "dso/elf/file.h"

/* Each is named for the release that brought it, and is the first word of the table. */
#define GO_LAYOUT_1_16 0xfffffffa
#define GO_LAYOUT_1_18 0xfffffff0
#define GO_LAYOUT_1_20 0xfffffff1

/* The last release that this was checked against. */
#define GO_NEWEST_RELEASE 27

struct go_frame {
	uint32_t sp_delta; /* how far the stack pointer has moved since the function was entered */
	bool is_top;	   /* nothing called it: runtime.goexit, mstart, rt0_go */
	bool writes_sp;	   /* it switches stacks, so `sp_delta` may not lead to its caller */
	const char *name;
};

/* NULL if the file has none that can be read, or out of memory. The file must stay open. */
struct go_table *go_table_open(const struct elf_file *file);
void go_table_close(struct go_table *table);

/* Whether Go's linker made the file, so that it should have a table. */
bool go_table_is_expected(const struct elf_file *file);

/* False if `address` is not in Go code. This one does not touch the file: any thread may ask. */
bool go_table_frame(const struct go_table *table, uint64_t address, struct go_frame *out);
/* For an address in a closure, the entry of the function that it is written in. */
bool go_table_closure_parent(const struct go_table *table, uint64_t address, uint64_t *parent);

/* 27 for Go 1.27. 0 if the file does not say, as before Go 1.18. */
unsigned go_release(const struct elf_file *file);
/* Whether it is from a release of Go that this was checked against. */
bool go_table_is_known(const struct go_table *table);
/* False if the inlined calls cannot be found. Only after success may `with_inlines` be set. */
bool go_table_find_inlines(struct go_table *table);

/* Replaces `out` as symbolizer_lookup() does. False only when out of memory. */
bool go_table_places(const struct go_table *table, uint64_t address, bool with_inlines,
		     struct places *out);
