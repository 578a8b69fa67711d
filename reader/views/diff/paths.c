/* Finds the call path that grew most: from each regression outward, the caller that added most. */
#include "reader/views/diff/comparison.h"

struct branch {
	uint32_t parent, pair;
	uint32_t best; /* the child that grew most, or 0 */
	double growth;
};

/* Branch 0 is unused, and the root of row N is branch N + 1. */
struct forest {
	struct comparison *comparison;
	VEC(struct branch) branches;
	struct map children;
};

static void forest_free(struct forest *forest)
{
	vec_free(&forest->branches);
	map_free(&forest->children);
}

static bool add_path(struct forest *forest, uint32_t at, const struct diff_input *trace,
		     const struct frame_list *stack, size_t from, double growth)
{
	for (size_t i = from; i < stack->len; i++) {
		uint32_t pair = pair_of(trace, stack->at[i]),
			 child = map_get(&forest->children, at, pair);

		if (!child &&
		    (!vec_push(&forest->branches, (struct branch){ .parent = at, .pair = pair }) ||
		     !map_put(&forest->children, at, pair, child = forest->branches.len - 1)))
			return false;
		forest->branches.at[child].growth += growth;
		at = child;
	}
	return true;
}

static bool add_trace(struct forest *forest, const struct diff_input *trace)
{
	struct comparison *comparison = forest->comparison;
	AUTO(frame_list_free) struct frame_list stack = {};

	vec_each (bucket, &trace->profile.buckets) {
		double growth;

		if (input_run_of(trace, bucket) == RUN_LEFT_OUT)
			continue;
		if (!comparison_expand(comparison, trace, bucket, &stack))
			return false;
		growth = (trace->side == NEW ? 1 : -1) *
			 input_mean_cost(&comparison->inputs, trace, bucket);
		for (size_t i = 0; i < (comparison->options->by_total ? stack.len : 1); i++) {
			struct diff_row *row =
				comparison_row(comparison, trace, bucket, stack.at[i]);

			if (!row)
				return false;
			if (!verdict_is_worse(row->measure.verdict) ||
			    row->last_bucket == (uintptr_t)bucket)
				continue;
			row->last_bucket = (uintptr_t)bucket;
			if (!add_path(forest, row - comparison->rows.at + 1, trace, &stack, i,
				      growth))
				return false;
		}
	}
	return true;
}

static bool trace_back(const struct forest *forest, uint32_t root, struct strings *path)
{
	const struct branch *branches = forest->branches.at;
	size_t length = 0;

	for (uint32_t at = root; (at = branches[at].best);)
		length++;
	if (!vec_extend(path, length))
		return false;
	for (uint32_t at = root; (at = branches[at].best);)
		path->at[--length] = forest->comparison->pairing.pairs.at[branches[at].pair].name;
	return true;
}

bool comparison_find_paths(struct comparison *comparison)
{
	AUTO(forest_free) struct forest forest = { .comparison = comparison };
	size_t roots = comparison->rows.len + 1;
	bool any = false;

	vec_each (row, &comparison->rows) {
		any |= verdict_is_worse(row->measure.verdict);
		row->last_bucket = 0;
	}
	if (!any)
		return true;
	if (!vec_extend(&forest.branches, roots))
		return false;
	vec_each (trace, &comparison->inputs)
		if (!add_trace(&forest, trace))
			return false;
	for (size_t i = roots; i < forest.branches.len; i++) {
		struct branch *parent = &forest.branches.at[forest.branches.at[i].parent];

		if (forest.branches.at[i].growth > forest.branches.at[parent->best].growth)
			parent->best = i;
	}
	for (size_t i = 0; i < comparison->rows.len; i++)
		if (!trace_back(&forest, i + 1, &comparison->rows.at[i].path))
			return false;
	return true;
}
