#include "reader/profile/spans.h"

uint64_t mark_call(const struct trace *trace, const struct mark *mark)
{
	size_t count;

	if (!(trace->events.at[mark->event].record.flags & EVENT_CALLS))
		return 0;
	count = strlen(mark->types);
	return count && mark->types[count - 1] == TYPE_UINT64 ? mark->values[count - 1].integer : 0;
}

void open_spans_free(struct open_spans *spans)
{
	map_each (entry, &spans->stacks) {
		struct span_stack *stack = entry->value.pointer;

		vec_each (span, stack)
			free(span->data);
		vec_free(stack);
		free(stack);
	}
	map_free(&spans->stacks);
}

struct span_stack *open_spans_of(struct open_spans *spans, const struct mark *mark, uint32_t name)
{
	uint64_t who = mark->thread->pid << 32 ^ mark->thread->tid;
	uint64_t what = mark->thread->run << 32 | name;
	struct span_stack *stack = map_get_pointer(&spans->stacks, who, what);

	if (stack)
		return stack;
	stack = calloc(1, sizeof(*stack));
	if (!stack || !map_put_pointer(&spans->stacks, who, what, stack)) {
		free(stack);
		return NULL;
	}
	stack->name = name;
	return stack;
}

enum span_ending span_stack_end(struct span_stack *stack, const struct mark *end, uint64_t call,
				struct open_span *span)
{
	size_t at = stack->len;

	if (at && call_is_left(end, call, vec_last(stack)->call)) {
		*span = stack->at[--stack->len];
		return SPAN_LEFT;
	}
	while (at && call && stack->at[at - 1].call > call)
		at--;
	if (!at || stack->at[at - 1].call != call)
		return SPAN_STRAY;
	*span = stack->at[at - 1];
	memmove(stack->at + at - 1, stack->at + at, (stack->len-- - at) * sizeof(*span));
	return SPAN_ENDED;
}
