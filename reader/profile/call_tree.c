#include "reader/profile/call_tree.h"

#include "reader/profile/aggregate.h"

bool call_tree_init(struct call_tree *tree)
{
	*tree = (struct call_tree){};
	return vec_extend(&tree->nodes, CALL_ROOT + 1);
}

bool call_tree_step(struct call_tree *tree, uint32_t *node, uint64_t key)
{
	uint32_t parent = *node, first = tree->nodes.at[parent].first_child;

	*node = !first || tree->nodes.at[first].key == key ?
			first :
			map_get(&tree->later_children, parent, key);
	if (*node)
		return true;
	*node = tree->nodes.len;
	if (!vec_push(&tree->nodes, (struct call_node){ .key = key, .parent = parent }))
		return false;
	tree->nodes.at[parent].first_child = first ?: *node;
	return !first || map_put(&tree->later_children, parent, key, *node);
}

void call_tree_free(struct call_tree *tree)
{
	vec_free(&tree->nodes);
	map_free(&tree->later_children);
	vec_free(&tree->costs);
}

/* A stack on its way into an inverted tree. */
struct caller_cursor {
	const struct bucket *bucket;
	const struct inline_frame *frame; /* the next to be added, or NULL */
	uint32_t stack_node, taken; /* where that is from, and how many frames are used up there */
	uint32_t node;		    /* of the tree, that it has reached */
};

struct tree_builder {
	struct call_tree *tree;
	const struct grouping *grouping;
	const struct trace_event *event;
	const struct call_tree_shape *shape;
	VEC(struct caller_cursor) cursors;
};

static bool is_selected(const struct tree_builder *builder, const struct inline_frame *frame)
{
	return builder->grouping->selected[frame->function->index];
}

/* With no frame, to the bucket's context. */
static bool step_to(struct tree_builder *builder, uint32_t *node, const struct bucket *bucket,
		    const struct inline_frame *frame)
{
	const struct grouping *grouping = builder->grouping;
	struct call_tree *tree = builder->tree;
	const struct context *context = &grouping->profile->contexts.at[bucket->context];
	uint64_t key = !frame		       ? grouping->of_context.at[bucket->context] :
		       builder->shape->by_name ? (uintptr_t)frame->function->label :
						 grouping_of_frame(grouping, frame);

	return call_tree_step(tree, node, key) &&
	       (*node < tree->costs.len ||
		vec_push(&tree->costs, (struct call_cost){ .frame = frame, .context = context }));
}

static bool add_callees(struct tree_builder *builder)
{
	AUTO(stack_cursor_free)
	struct stack_cursor stack = { .profile = builder->grouping->profile,
				      .event = builder->event };
	struct call_tree *tree = builder->tree;

	while (stack_cursor_next(&stack)) {
		size_t depth = stack.frames.len;
		uint32_t node = CALL_ROOT;

		while (depth && !is_selected(builder, stack.frames.at[depth - 1]))
			depth--;
		if (!depth)
			continue;
		if (!step_to(builder, &node, stack.bucket, NULL))
			return false;
		for (size_t i = builder->shape->starts_at_selected ? depth : stack.frames.len; i--;)
			if (!step_to(builder, &node, stack.bucket, stack.frames.at[i]))
				return false;
		cost_add(&tree->costs.at[node].self, stack.bucket->cost);
	}
	for (size_t i = tree->nodes.len; --i;) {
		cost_add(&tree->costs.at[i].total, tree->costs.at[i].self);
		cost_add(&tree->costs.at[tree->nodes.at[i].parent].total, tree->costs.at[i].total);
	}
	return !stack.failed;
}

/* Gives the frames of profile_expand() one by one. False after the last. */
static bool next_caller(const struct profile *profile, struct caller_cursor *cursor)
{
	for (; cursor->stack_node != NO_NODE; cursor->taken = 0) {
		const struct stack_node *node = &profile->nodes.at[cursor->stack_node];
		const struct site *site = &profile->sites.at[node->site];

		if (cursor->taken < site->frame_count) {
			cursor->frame = &profile->frames.at[site->first_frame + site->frame_count -
							    ++cursor->taken];
			return true;
		}
		cursor->stack_node = node->parent;
	}
	cursor->frame =
		!cursor->taken++ && bucket_is_cut(profile, cursor->bucket) ? &profile->cut : NULL;
	return cursor->frame;
}

static bool start_callers(struct tree_builder *builder, const struct bucket *bucket)
{
	struct caller_cursor cursor = { .bucket = bucket, .stack_node = bucket->node };

	do {
		if (!next_caller(builder->grouping->profile, &cursor))
			return true;
	} while (!is_selected(builder, cursor.frame));
	if (!step_to(builder, &cursor.node, bucket, NULL))
		return false;
	cost_add(&builder->tree->costs.at[CALL_ROOT].total, bucket->cost);
	cost_add(&builder->tree->costs.at[cursor.node].total, bucket->cost);
	return vec_push(&builder->cursors, cursor);
}

/*
 * Stacks share few of their inner frames, so a whole inverted tree has a node for nearly every
 * frame of every stack. It grows a level at a time, and only under the nodes that reach the limit.
 */
static bool add_callers(struct tree_builder *builder)
{
	const struct profile *profile = builder->grouping->profile;
	uint64_t whole = profile_cost(profile, builder->event).weight;
	struct call_tree *tree = builder->tree;

	vec_each (bucket, &profile->buckets)
		if (bucket_is_of(profile, bucket, builder->event) &&
		    !start_callers(builder, bucket))
			return false;
	for (size_t kept = 0; builder->cursors.len; builder->cursors.len = kept, kept = 0) {
		vec_each (cursor, &builder->cursors) {
			if (percent_of(tree->costs.at[cursor->node].total.weight, whole) <
			    builder->shape->percent_limit)
				continue;
			if (!step_to(builder, &cursor->node, cursor->bucket, cursor->frame))
				return false;
			cost_add(&tree->costs.at[cursor->node].total, cursor->bucket->cost);
			if (next_caller(profile, cursor))
				builder->cursors.at[kept++] = *cursor;
			else
				cost_add(&tree->costs.at[cursor->node].self, cursor->bucket->cost);
		}
	}
	return true;
}

static int compare_siblings(const void *left, const void *right, void *context)
{
	const struct tree_builder *builder = context;
	const struct call_tree *tree = builder->tree;
	uint32_t i = *(const uint32_t *)left, j = *(const uint32_t *)right;
	const struct call_cost *a = &tree->costs.at[i], *b = &tree->costs.at[j];

	return COMPARE(tree->nodes.at[i].parent, tree->nodes.at[j].parent)			 ?:
		       (builder->shape->by_name ? 0 : COMPARE(b->total.weight, a->total.weight)) ?:
		       strcmp(call_name(a), call_name(b))					 ?:
		       COMPARE(i, j);
}

static bool link_siblings(struct tree_builder *builder)
{
	AUTO_VEC struct indices order = {};
	struct call_node *nodes = builder->tree->nodes.at;

	for (uint32_t node = CALL_ROOT + 1; node < builder->tree->nodes.len; node++) {
		nodes[nodes[node].parent].first_child = CALL_ROOT;
		if (!vec_push(&order, node))
			return false;
	}
	vec_sort_with(&order, compare_siblings, builder);
	for (size_t i = order.len; i--;) {
		struct call_node *node = &nodes[order.at[i]];

		node->next_sibling = nodes[node->parent].first_child;
		nodes[node->parent].first_child = order.at[i];
	}
	return true;
}

bool call_tree_build(struct call_tree *tree, const struct grouping *grouping,
		     const struct trace_event *event, const struct call_tree_shape *shape)
{
	struct tree_builder builder = {
		.tree = tree, .grouping = grouping, .event = event, .shape = shape
	};
	bool done = call_tree_init(tree) && vec_extend(&tree->costs, CALL_ROOT + 1) &&
		    (shape->is_inverted ? add_callers(&builder) : add_callees(&builder));

	vec_free(&builder.cursors);
	map_free(&tree->later_children);
	return done && link_siblings(&builder);
}

uint32_t call_tree_next(const struct call_tree *tree, uint32_t node, bool descend)
{
	const struct call_node *nodes = tree->nodes.at;

	if (descend && nodes[node].first_child)
		return nodes[node].first_child;
	while (node != CALL_ROOT && !nodes[node].next_sibling)
		node = nodes[node].parent;
	return nodes[node].next_sibling;
}
