/* Pairs the ends of spans with their beginnings, for every view. */
#pragma once

#include "reader/trace/trace.h"

/* The number of the call that a hit begins or ends; 0 if it has none. */
uint64_t mark_call(const struct trace *trace, const struct mark *mark);

/*
 * Whether the end of the call `ending` shows that another, which is still open, has been left. The
 * idle tasks of all CPUs are one thread, whose calls do not nest.
 */
static inline bool call_is_left(const struct mark *end, uint64_t ending, uint64_t open)
{
	return ending && open > ending && end->thread->tid;
}

struct open_span {
	uint64_t start, call;
	void *data; /* from malloc, or NULL */
};

/* Those of one name in one thread, the innermost last. */
struct span_stack {
	struct open_span *at;
	size_t len, cap;
	uint32_t name; /* an event */
};

struct open_spans {
	struct map stacks; /* to a struct span_stack */
};

void open_spans_free(struct open_spans *spans);
/* The stack that a beginning goes on, and an end comes off. NULL when out of memory. */
struct span_stack *open_spans_of(struct open_spans *spans, const struct mark *mark, uint32_t name);

enum span_ending {
	SPAN_ENDED,
	SPAN_LEFT,  /* this is one that will never end; ask again */
	SPAN_STRAY, /* the end has no beginning */
};

/* Takes off a span that an end concerns. Its data is then the caller's. */
enum span_ending span_stack_end(struct span_stack *stack, const struct mark *end, uint64_t call,
				struct open_span *span);
