/* A stack that has been unwound, and is kept until it is known what to write with it. */
#pragma once

#include "format/sample.h"

/* Outermost frame first. */
struct kept_stack {
	VEC(struct frame) frames;
	enum stack_end end;
};

static inline struct stack_record kept_stack_record(const struct kept_stack *stack)
{
	return (struct stack_record){ .frames = stack->frames.at,
				      .depth = stack->frames.len,
				      .end = stack->end };
}

/* False when out of memory. */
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
