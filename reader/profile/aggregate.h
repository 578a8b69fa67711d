/*
 * Self and total cost, as every view counts them: a sample counts once towards a total, however
 * often a recursion meets the same function, line or binary in its stack.
 */
#pragma once

#include "reader/profile/keys.h"

/*
 * Whether a stack comes to something for the first time, by the last one that did. `stack` is any
 * number but 0 that no other stack is given.
 */
static inline bool stack_is_new_to(uint64_t *last_stack, uint64_t stack)
{
	bool is_new = *last_stack != stack;

	*last_stack = stack;
	return is_new;
}

/* A zeroed one is empty. */
struct aggregate {
	struct cost self, total;
	uint64_t last_stack;
};

/* Counts one frame of a stack. True for the first of its frames that comes to this aggregate. */
static inline bool aggregate_add(struct aggregate *aggregate, uint64_t stack, struct cost cost,
				 bool is_self)
{
	if (is_self)
		cost_add(&aggregate->self, cost);
	if (!stack_is_new_to(&aggregate->last_stack, stack))
		return false;
	cost_add(&aggregate->total, cost);
	return true;
}

/*
 * The frame of a bucket's stack whose self cost it is: the innermost, unless it is a wait. All
 * waits end in the same few functions, so they count to the program's own function that made the
 * call.
 */
size_t bucket_self_depth(const struct profile *profile, const struct bucket *bucket,
			 const struct frame_list *stack);

/* Gives the stack of each of an event's buckets in turn. All but the first two start as zero. */
struct stack_cursor {
	const struct profile *profile;
	const struct trace_event *event; /* NULL for all */
	const struct bucket *bucket;
	struct frame_list frames; /* innermost first */
	size_t self;		  /* the frame whose self cost it is */
	bool failed;		  /* for lack of memory */
};

/* False at the end, and when it has failed. */
bool stack_cursor_next(struct stack_cursor *stack);

static inline void stack_cursor_free(struct stack_cursor *stack)
{
	vec_free(&stack->frames);
}

static inline bool aggregate_add_frame(struct aggregate *aggregate,
				       const struct stack_cursor *stack, size_t depth)
{
	return aggregate_add(aggregate, (uintptr_t)stack->bucket, stack->bucket->cost,
			     depth == stack->self);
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

/* Of the selected frames. False when out of memory. */
bool rows_gather(struct rows *rows, const struct grouping *grouping,
		 const struct trace_event *event);
void rows_sort(struct rows *rows, bool by_total);

/*
 * The functions that call one function, and those that it calls, heaviest first. Inlining counts as
 * calling. A row's total is of the samples whose stacks have that call, once or more.
 */
struct neighbours {
	struct rows callers, callees;
	struct aggregate cost; /* of the function itself */
};

/* False when out of memory. */
bool neighbours_gather(struct neighbours *neighbours, const struct profile *profile,
		       const struct trace_event *event, const struct function *function);
void neighbours_free(struct neighbours *neighbours);
