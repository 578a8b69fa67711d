/* Stacks that have been unwound, and are kept until it is known what to write with them. */
#pragma once

#include "recorder/core/cause.h"

/* Outermost frame first. */
struct kept_stack {
	VEC(struct frame) frames;
	enum stack_end end;
};

struct kept_waker {
	struct wait_waker who; /* but for its stack */
	struct kept_stack stack;
};

struct kept_cause {
	struct wait_lock lock;
	struct kept_waker waker;
};

struct kept_wait {
	struct kept_stack stack;
	struct kept_cause cause;
};

static inline struct stack_record kept_stack_record(const struct kept_stack *stack)
{
	return (struct stack_record){ .frames = stack->frames.at,
				      .depth = stack->frames.len,
				      .end = stack->end };
}

/* These two are false when out of memory. */
static inline bool kept_stack_set(struct kept_stack *to, struct stack_record from)
{
	if (!vec_reserve(&to->frames, from.depth))
		return false;
	if (from.depth)
		memcpy(to->frames.at, from.frames, from.depth * sizeof(*from.frames));
	to->frames.len = from.depth;
	to->end = from.end;
	return true;
}

static inline bool kept_waker_copy(struct kept_waker *to, const struct kept_waker *from)
{
	to->who = from->who;
	return kept_stack_set(&to->stack, kept_stack_record(&from->stack));
}

static inline void kept_wait_free(struct kept_wait *wait)
{
	vec_free(&wait->stack.frames);
	vec_free(&wait->cause.waker.stack.frames);
}
