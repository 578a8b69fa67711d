/* Stacks merged into a tree, from their outermost frames or from their innermost. */
#pragma once

#include "reader/profile/keys.h"

#define CALL_ROOT 0

struct call_node {
	uint64_t key;				    /* tells it from its siblings */
	uint32_t parent, first_child, next_sibling; /* CALL_ROOT where there is none */
};

struct call_cost {
	/* A node just under the root stands for a context, and has no frame. */
	const struct inline_frame *frame;
	const struct context *context;
	struct cost self, total; /* `self` is of the stacks that end here */
};

struct call_tree {
	VEC(struct call_node) nodes; /* each after its parent */
	struct map later_children;   /* most nodes have but one child, which needs no entry */
	VEC(struct call_cost) costs; /* by node; only from call_tree_build() */
};

/*
 * For a view that has keys of its own, and keeps what it sums by the index of the node. Siblings
 * are not linked. Both are false when out of memory.
 */
bool call_tree_init(struct call_tree *tree);
/* Moves `node` to its child for that key, which is made if it is new. */
bool call_tree_step(struct call_tree *tree, uint32_t *node, uint64_t key);
void call_tree_free(struct call_tree *tree);

struct call_tree_shape {
	bool is_inverted;	 /* callers are children */
	bool starts_at_selected; /* and not at the outermost frame; an inverted tree always does */
	bool by_name;		 /* merges functions by their labels alone, and orders them so */
	double percent_limit;	 /* of the event: a node with less may lack its children */
};

/* Of the stacks with a selected frame. Children come heaviest first. False when out of memory. */
bool call_tree_build(struct call_tree *tree, const struct grouping *grouping,
		     const struct trace_event *event, const struct call_tree_shape *shape);
/* The node after this one, depth first, or CALL_ROOT. `descend` says whether to visit its own. */
uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool descend);

/* Of a node's function, or else of its thread. */
static inline const char *call_name(const struct call_cost *call)
{
	return call->frame ? call->frame->function->label : call->context->thread.comm;
}
