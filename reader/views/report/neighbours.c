#include "reader/views/report/neighbours.h"

#include "reader/profile/wall.h"

struct gatherer {
	struct neighbours *neighbours;
	const struct profile *profile;
	struct frame_list stack;
	struct map rows; /* by side and function, to an index plus 1 */
};

static bool count(struct gatherer *gatherer, struct rows *side, const struct inline_frame *frame,
		  const struct bucket *bucket)
{
	size_t known = map_get(&gatherer->rows, (uintptr_t)side, frame->function->index);
	size_t number = bucket - gatherer->profile->buckets.at + 1;
	struct row *row;

	if (!known &&
	    (!vec_push(side, (struct row){ .frame = frame }) ||
	     !map_put(&gatherer->rows, (uintptr_t)side, frame->function->index, side->len)))
		return false;
	row = &side->at[(known ?: side->len) - 1];
	aggregate_add(&row->cost, number, bucket->cost, false);
	return true;
}

static bool count_bucket(struct gatherer *gatherer, const struct bucket *bucket,
			 const struct function *function)
{
	struct neighbours *neighbours = gatherer->neighbours;
	const struct frame_list *stack = &gatherer->stack;
	bool is_met = false;

	for (size_t i = 0; i < stack->len; i++) {
		if (stack->at[i]->function != function)
			continue;
		is_met = true;
		if (i == bucket_self_depth(gatherer->profile, bucket, stack))
			cost_add(&neighbours->self, bucket->cost);
		if ((i && !count(gatherer, &neighbours->callees, stack->at[i - 1], bucket)) ||
		    (i + 1 < stack->len &&
		     !count(gatherer, &neighbours->callers, stack->at[i + 1], bucket)))
			return false;
	}
	if (is_met)
		cost_add(&neighbours->total, bucket->cost);
	return true;
}

bool neighbours_gather(struct neighbours *neighbours, const struct profile *profile,
		       const struct trace_event *event, const struct function *function)
{
	struct gatherer gatherer = { .neighbours = neighbours, .profile = profile };
	bool done = true;

	vec_each (bucket, &profile->buckets)
		if (done && bucket_is_of(profile, bucket, event))
			done = profile_expand(profile, bucket, &gatherer.stack) &&
			       count_bucket(&gatherer, bucket, function);
	frame_list_free(&gatherer.stack);
	map_free(&gatherer.rows);
	rows_sort(&neighbours->callers, true);
	rows_sort(&neighbours->callees, true);
	return done;
}

void neighbours_free(struct neighbours *neighbours)
{
	rows_free(&neighbours->callers);
	rows_free(&neighbours->callees);
}
