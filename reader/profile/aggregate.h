/*
 * Self and total cost, as every view counts them: a sample counts once towards a total, however
 * often a recursion meets the same function, line or binary in its stack.
 */
#pragma once

#include "reader/profile/keys.h"

/* A zeroed one is empty. */
struct aggregate {
	struct cost self, total;
	uint64_t last_stack;
};

/*
 * Counts one frame of a stack. `stack` is any number but 0 that no other stack is given. True for
 * the first of the stack's frames that comes to this aggregate.
 */
static inline bool aggregate_add(struct aggregate *aggregate, uint64_t stack, struct cost cost,
				 bool is_self)
{
	if (is_self)
		cost_add(&aggregate->self, cost);
	if (aggregate->last_stack == stack)
		return false;
	aggregate->last_stack = stack;
	cost_add(&aggregate->total, cost);
	return true;
}

/* Of the flat profile, which has one for each distinct value of the keys. */
struct row {
	/* One of each that belongs to the row, and so has its values of the keys. */
	const struct inline_frame *frame;
	const struct context *context;
	struct aggregate cost;
};

struct rows {
	struct row *at;
	size_t len, cap;
};

static inline void rows_free(struct rows *rows)
{
	vec_free(rows);
}

/* `selected` has a flag for each function. False when out of memory. */
bool rows_gather(struct rows *rows, const struct grouping *grouping,
		 const struct trace_event *event, const bool *selected);
void rows_sort(struct rows *rows, bool by_total);
