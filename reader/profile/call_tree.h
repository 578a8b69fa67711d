/* Stacks merged into a tree, from their outermost frames or from their innermost. */
#pragma once

#include "reader/profile/keys.h"

#define TREE_ROOT 0

struct tree_node {
	uint32_t parent, first_child, next_sibling; /* TREE_ROOT where there is none */
	/* A node just under the root stands for a context, and has no inline frame. */
	const struct inline_frame *frame;
	const struct context *context;
	struct cost self, total; /* `self` is of the stacks that end here */
};

struct tree {
	struct tree_node *at;
	size_t len, cap;
};

struct tree_shape {
	bool is_inverted; /* callers are children */
	/* A flag for each function. A stack counts only if it has one that is set. */
	const bool *selected;
	bool starts_at_selected; /* and then only from the first such frame on */
	bool by_name;		 /* merges functions by their names alone, and orders them so */
};

static inline void tree_free(struct tree *tree)
{
	vec_free(tree);
}

/* Children come heaviest first. False when out of memory. */
bool tree_grow(struct tree *tree, const struct grouping *grouping, const struct trace_event *event,
	       const struct tree_shape *shape);
/* The node after this one, depth first, or TREE_ROOT. `descend` says whether to visit its own. */
uint32_t tree_next(const struct tree *tree, uint32_t node, bool descend);
