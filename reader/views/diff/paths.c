/* Finds the call path that grew most: from each regression outward, the caller that added most. */
#include "reader/profile/call_tree.h"
#include "reader/views/diff/comparison.h"

struct path_growth {
	double growth;
	uint32_t best; /* the child that grew most, or CALL_ROOT */
};

/* The root's children are the rows, in order. Under each are its frame and that one's callers. */
struct path_finder {
	struct comparison *comparison;
	struct call_tree tree;
	VEC(struct path_growth) by_node;
};

static void finder_free(struct path_finder *finder)
{
	call_tree_free(&finder->tree);
	vec_free(&finder->by_node);
}

static bool add_path(void *context, struct diff_row *row, const struct input_cursor *cursor,
		     size_t depth)
{
	struct path_finder *finder = context;
	const struct diff_input *trace = cursor->trace;
	const struct frame_list *frames = &cursor->stack.frames;
	uint32_t node;
	double cost;

	if (row == &finder->comparison->total || !verdict_is_worse(row->measure.verdict))
		return true;
	cost = input_mean_cost(cursor->inputs, trace, cursor->stack.bucket);
	for (node = row - finder->comparison->rows.at + 1; depth < frames->len; depth++) {
		if (!call_tree_step(&finder->tree, &node, pair_of(trace, frames->at[depth])) ||
		    !vec_extend(&finder->by_node, node + 1))
			return false;
		finder->by_node.at[node].growth += trace->side == NEW ? cost : -cost;
	}
	return true;
}

static bool trace_back(const struct path_finder *finder, uint32_t start, struct strings *path)
{
	const struct function_pair *pairs = finder->comparison->pairing.pairs.at;
	size_t length = 0;

	for (uint32_t at = start; (at = finder->by_node.at[at].best);)
		length++;
	if (!vec_extend(path, length))
		return false;
	for (uint32_t at = start; (at = finder->by_node.at[at].best);)
		path->at[--length] = pairs[finder->tree.nodes.at[at].key].name;
	return true;
}

bool comparison_find_paths(struct comparison *comparison)
{
	AUTO(finder_free) struct path_finder finder = { .comparison = comparison };
	size_t starts = comparison->rows.len + 1;
	bool any = false;

	vec_each (row, &comparison->rows)
		any |= verdict_is_worse(row->measure.verdict);
	if (!any)
		return true;
	if (!vec_extend(&finder.tree.nodes, starts) || !vec_extend(&finder.by_node, starts) ||
	    !comparison_each_row(comparison, add_path, &finder))
		return false;
	for (size_t i = starts; i < finder.by_node.len; i++) {
		struct path_growth *parent = &finder.by_node.at[finder.tree.nodes.at[i].parent];

		if (finder.by_node.at[i].growth > finder.by_node.at[parent->best].growth)
			parent->best = i;
	}
	for (size_t i = 0; i < comparison->rows.len; i++)
		if (!trace_back(&finder, i + 1, &comparison->rows.at[i].path))
			return false;
	return true;
}
