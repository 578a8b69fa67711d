#include "reader/profile/aggregate.h"

#include "reader/profile/libraries.h"

size_t bucket_self_depth(const struct profile *profile, const struct bucket *bucket,
			 const struct frame_list *stack)
{
	size_t own;

	if (context_state(&profile->contexts.at[bucket->context]) <= STATE_RUNNING)
		return 0;
	own = stack_own_depth(stack);
	if (own < stack->len)
		return own;
	for (size_t i = 0; i < stack->len; i++)
		if (!function_is_of_kernel(stack->at[i]->function))
			return i;
	return 0;
}

bool stack_cursor_next(struct stack_cursor *stack)
{
	const struct profile *profile = stack->profile;

	for (size_t i = stack->bucket ? stack->bucket - profile->buckets.at + 1 : 0;
	     i < profile->buckets.len; i++) {
		stack->bucket = &profile->buckets.at[i];
		if (stack->event && !bucket_is_of(profile, stack->bucket, stack->event))
			continue;
		stack->failed = !profile_expand(profile, stack->bucket, &stack->frames);
		stack->self = bucket_self_depth(profile, stack->bucket, &stack->frames);
		return !stack->failed;
	}
	return false;
}

/* The index plus 1 of the row for a key, which is made for that frame if it is new; or else 0. */
static uint32_t find_row(struct rows *rows, struct map *by_key, uint64_t a, uint64_t b,
			 const struct stack_cursor *stack, size_t depth)
{
	struct row row = { .frame = stack->frames.at[depth],
			   .context = &stack->profile->contexts.at[stack->bucket->context] };

	return map_intern(by_key, a, b, rows, row);
}

/* The row that a group of frames last had, which spares most lookups. */
struct recent_row {
	uint32_t context_group, row; /* the row plus 1 */
};

bool rows_gather(struct rows *rows, const struct grouping *grouping,
		 const struct trace_event *event)
{
	AUTO(stack_cursor_free)
	struct stack_cursor stack = { .profile = grouping->profile, .event = event };
	AUTO(arena_free) struct arena arena = {};
	struct recent_row *recents = arena_alloc(&arena, grouping->frame_groups * sizeof(*recents));
	AUTO(map_free) struct map by_groups = {};

	while (recents && stack_cursor_next(&stack)) {
		uint32_t who = grouping->of_context.at[stack.bucket->context];

		for (size_t i = 0; i < stack.frames.len; i++) {
			uint32_t group = grouping_of_frame(grouping, stack.frames.at[i]);
			struct recent_row *recent = &recents[group];

			if (!grouping->selected[stack.frames.at[i]->function->index])
				continue;
			if (!recent->row || recent->context_group != who)
				recent->row = find_row(rows, &by_groups, group, who, &stack, i);
			if (!recent->row)
				return false;
			recent->context_group = who;
			aggregate_add_frame(&rows->at[recent->row - 1].cost, &stack, i);
		}
	}
	return recents && !stack.failed;
}

/* Ties fall the same way wherever the trace is read. */
static int compare_rows(const void *left, const void *right, void *context)
{
	const struct row *a = left, *b = right;
	const struct function *f = a->frame->function, *g = b->frame->function;
	int total = COMPARE(b->cost.total.weight, a->cost.total.weight);

	return (*(const bool *)context ? total : 0)			   ?:
		       COMPARE(b->cost.self.weight, a->cost.self.weight)   ?:
		       total						   ?:
		       strcmp(f->name, g->name)				   ?:
		       strcmp(f->dso->name, g->dso->name)		   ?:
		       strcmp(f->detail, g->detail)			   ?:
		       COMPARE(a->frame->place.line, b->frame->place.line) ?:
		       COMPARE(a->context, b->context);
}

void rows_sort(struct rows *rows, bool by_total)
{
	vec_sort_with(rows, compare_rows, &by_total);
}

static bool add_neighbour(struct rows *rows, struct map *by_function,
			  const struct stack_cursor *stack, size_t depth)
{
	uint32_t function = stack->frames.at[depth]->function->index;
	uint32_t row = find_row(rows, by_function, (uintptr_t)rows, function, stack, depth);

	if (row)
		aggregate_add(&rows->at[row - 1].cost, (uintptr_t)stack->bucket,
			      stack->bucket->cost, false);
	return row;
}

bool neighbours_gather(struct neighbours *neighbours, const struct profile *profile,
		       const struct trace_event *event, const struct function *function)
{
	AUTO(stack_cursor_free) struct stack_cursor stack = { .profile = profile, .event = event };
	AUTO(map_free) struct map rows = {};

	while (stack_cursor_next(&stack)) {
		for (size_t i = 0; i < stack.frames.len; i++) {
			if (stack.frames.at[i]->function != function)
				continue;
			aggregate_add_frame(&neighbours->cost, &stack, i);
			if ((i && !add_neighbour(&neighbours->callees, &rows, &stack, i - 1)) ||
			    (i + 1 < stack.frames.len &&
			     !add_neighbour(&neighbours->callers, &rows, &stack, i + 1)))
				return false;
		}
	}
	rows_sort(&neighbours->callers, true);
	rows_sort(&neighbours->callees, true);
	return !stack.failed;
}

void neighbours_free(struct neighbours *neighbours)
{
	vec_free(&neighbours->callers);
	vec_free(&neighbours->callees);
}
