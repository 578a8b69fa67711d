#include "reader/profile/call_tree.h"

struct grower {
	struct tree *tree;
	const struct grouping *grouping;
	const struct tree_shape *shape;
	struct map children;
	/* The nodes of the last stack, with their keys: the next mostly starts the same. */
	VEC(struct step {
		uint64_t key;
		uint32_t node;
	}) path;
};

static bool step_down(struct grower *grower, size_t depth, uint64_t key, struct tree_node model,
		      struct cost cost)
{
	struct tree *tree = grower->tree;
	uint32_t node;

	if (depth >= grower->path.len || grower->path.at[depth].key != key) {
		model.parent = depth ? grower->path.at[depth - 1].node : TREE_ROOT;
		node = map_get(&grower->children, model.parent, key);
		if (!node && (!vec_push(tree, model) ||
			      !map_put(&grower->children, model.parent, key, node = tree->len - 1)))
			return false;
		grower->path.len = depth;
		if (!vec_push(&grower->path, (struct step){ .key = key, .node = node }))
			return false;
	}
	cost_add(&tree->at[grower->path.at[depth].node].total, cost);
	return true;
}

static bool add_stack(struct grower *grower, const struct bucket *bucket,
		      const struct frame_list *stack)
{
	const struct grouping *grouping = grower->grouping;
	const struct tree_shape *shape = grower->shape;
	struct tree_node model = { .context = &grouping->profile->contexts.at[bucket->context] };
	size_t last = stack->len - 1, first = 0, depth = 0;

	while (first <= last &&
	       !shape->selected[stack->at[shape->is_inverted ? first : last - first]
					->function->index])
		first++;
	if (first > last)
		return true;
	cost_add(&grower->tree->at[TREE_ROOT].total, bucket->cost);
	if (!step_down(grower, 0, grouping->of_context.at[bucket->context], model, bucket->cost))
		return false;
	for (size_t i = shape->starts_at_selected ? first : 0; i <= last; i++) {
		model.frame = stack->at[shape->is_inverted ? i : last - i];
		if (!step_down(grower, ++depth,
			       shape->by_name ? (uintptr_t)model.frame->function->name :
						grouping_of_frame(grouping, model.frame),
			       model, bucket->cost))
			return false;
	}
	cost_add(&grower->tree->at[grower->path.at[depth].node].self, bucket->cost);
	return true;
}

static const char *name_of(const struct tree_node *node)
{
	return node->frame ? node->frame->function->name : node->context->thread.comm;
}

static int compare_siblings(const void *left, const void *right, void *context)
{
	const struct grower *grower = context;
	const struct tree_node *a = &grower->tree->at[*(const uint32_t *)left];
	const struct tree_node *b = &grower->tree->at[*(const uint32_t *)right];

	return COMPARE(a->parent, b->parent)							?:
		       (grower->shape->by_name ? 0 : COMPARE(b->total.weight, a->total.weight)) ?:
		       strcmp(name_of(a), name_of(b))						?:
		       COMPARE(a, b);
}

static bool link_children(struct grower *grower)
{
	AUTO(indices_free) struct indices order = {};
	struct tree *tree = grower->tree;

	for (uint32_t node = TREE_ROOT + 1; node < tree->len; node++)
		if (!vec_push(&order, node))
			return false;
	vec_sort_with(&order, compare_siblings, grower);
	for (size_t i = order.len; i--;) {
		struct tree_node *node = &tree->at[order.at[i]];

		node->next_sibling = tree->at[node->parent].first_child;
		tree->at[node->parent].first_child = order.at[i];
	}
	return true;
}

static void grower_free(struct grower *grower)
{
	map_free(&grower->children);
	vec_free(&grower->path);
}

bool tree_grow(struct tree *tree, const struct grouping *grouping, const struct trace_event *event,
	       const struct tree_shape *shape)
{
	AUTO(grower_free)
	struct grower grower = { .tree = tree, .grouping = grouping, .shape = shape };
	AUTO(frame_list_free) struct frame_list stack = {};
	const struct profile *profile = grouping->profile;

	if (!vec_extend(tree, TREE_ROOT + 1))
		return false;
	vec_each (bucket, &profile->buckets)
		if (bucket_is_of(profile, bucket, event) &&
		    (!profile_expand(profile, bucket, &stack) ||
		     !add_stack(&grower, bucket, &stack)))
			return false;
	return link_children(&grower);
}

uint32_t tree_next(const struct tree *tree, uint32_t node, bool descend)
{
	if (descend && tree->at[node].first_child)
		return tree->at[node].first_child;
	while (node != TREE_ROOT && !tree->at[node].next_sibling)
		node = tree->at[node].parent;
	return tree->at[node].next_sibling;
}
