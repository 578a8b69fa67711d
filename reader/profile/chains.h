/*
 * Chains of wake-ups, as a tree. Under each wait is what its waker did during it: that is running,
 * or a wait of its own, and so on. The children of a wait add up to it.
 */
#pragma once

#include "reader/profile/call_tree.h"

enum link_kind {
	LINK_BLOCKED,
	LINK_RUNNING,
	LINK_READY,
	LINK_END, /* no thread of the trace, or none that is known; `function` says what */
};

/* Its strings are pooled, and "" where it has none. */
struct chain_link {
	enum link_kind kind;
	bool is_guessed; /* that its thread was the waker */
	bool is_for_child;
	const char *comm, *function, *lock;
	uint64_t ns;
};

struct chains {
	struct call_tree tree;	      /* siblings are linked, the longest first */
	VEC(struct chain_link) links; /* by node; the root has the sum */
	struct pool strings;
};

/*
 * The waits at the top are those that pass the filter and have a selected frame. Wakers are
 * followed whatever the filter, but not below the limit. It needs freeing whatever the result.
 */
bool chains_build(struct chains *chains, struct profile *profile, const struct grouping *grouping,
		  double percent_limit, struct error *err);
void chains_free(struct chains *chains);
