/*
 * What the parts of one symbolizer share: the files, memory that lasts until it closes, and
 * warnings.
 *
 * Here a function that finds nothing, meets damage or runs out of memory gives the same answer,
 * NULL or false, since its caller does the same in each case: it goes on without. Running out of
 * memory is also noted in the workspace, for good, and the symbolizer then discards the answer.
 */
#pragma once

#include "dso/symbolize/symbolizer.h"

/* Each is worth one warning for a binary. */
enum trouble {
	TROUBLE_FILE,
	TROUBLE_SYMBOLS,
	TROUBLE_MINI_DEBUG,
	TROUBLE_FRAMES,
	TROUBLE_GO,
	TROUBLE_DWARF,
	TROUBLE_LINES,
	TROUBLE_ALT,
	TROUBLE_SPLIT,
};

struct workspace {
	struct dso_files files;
	struct elf_file binary, debug; /* either may be closed */
	const struct listener *listener;
	struct arena arena;
	struct map md5_by_path; /* keyed by the path's address */
	unsigned troubles_told;
	bool out_of_memory;
};

/* Passes on the result of something that fails only for lack of memory, and notes a failure. */
#define workspace_check(work, result)                                                              \
	({                                                                                         \
		__auto_type result_ = (result);                                                    \
		(work)->out_of_memory |= !result_;                                                 \
		result_;                                                                           \
	})

#define workspace_new(work, type)                                                                  \
	((type *)workspace_check(work, arena_alloc(&(work)->arena, sizeof(type))))
#define workspace_printf(work, ...) workspace_check(work, arena_printf(&(work)->arena, __VA_ARGS__))
#define workspace_push(work, v, ...) workspace_check(work, vec_push(v, __VA_ARGS__))

void workspace_warn(struct workspace *work, enum trouble trouble, const char *format, ...)
	PRINTF(3, 4);

/* A descriptor of the next candidate, counting in `*attempt`; -1 when there are no more. */
int workspace_next_candidate(struct workspace *work, const struct dwarf_link *wanted,
			     unsigned *attempt);
