/* What the naming of wakers and of locks shares: the binaries that it looks into, opened once. */
#pragma once

#include "dso/symbolize/locking.h"
#include "dso/symbolize/variables.h"
#include "reader/profile/profile.h"

struct inspected_binary {
	struct symbolizer *symbolizer;
	struct variables variables;
	struct lock_scanner scanner;
};

/* All but the profile starts as zero. */
struct inspector {
	struct profile *profile;
	struct arena arena;
	struct map binaries;	 /* by their pointers */
	struct frame_list stack; /* from inspector_expand() */
	bool failed;		 /* for lack of memory */
};

/* NULL if its file was not found. */
struct inspected_binary *inspector_open(struct inspector *inspector, struct binary *binary);
/* Sets `stack` to that of the node. Gives its innermost frame of the program's own, or NULL. */
const struct inline_frame *inspector_expand(struct inspector *inspector, uint32_t node);
/*
 * The depth in `stack` of the program's innermost frame that is more than a wrapper with that
 * effect on the lock; or of its outermost. It must have a frame there.
 */
size_t inspector_skip_wrappers(struct inspector *inspector, const struct lock *lock,
			       enum lock_effect effect);
/* Pooled, or "" for lack of memory. */
const char *inspector_printf(struct inspector *inspector, const char *format, ...) PRINTF(2, 3);
/* Frees it. False if memory has run out at any time. */
bool inspector_finish(struct inspector *inspector);
