#include "recorder/sources/ptrace/holds.h"

struct noted_hold {
	uint32_t holder;
	uint64_t address;
	struct kept_stack stack;
};

bool holds_note(struct map *holds, struct pipeline *pipeline, const struct tracer_message *message,
		struct error *err)
{
	struct noted_hold *hold = map_find_or_make(holds, message->waiter, 0, sizeof(*hold));

	if (!hold)
		return fail_memory(err);
	hold->holder = message->capture.tid;
	hold->address = message->cause.lock.address;
	/* The book has it for other threads' waits that are too short to see the holder. */
	return pipeline_unwind(pipeline, &message->capture, &hold->stack, err) &&
	       (cause_book_note_hold(&pipeline->causes, hold->holder, hold->address,
				     kept_stack_record(&hold->stack)) ||
		fail_memory(err));
}

void holds_complete(const struct map *holds, uint32_t waiter, struct wait_cause *cause)
{
	const struct noted_hold *hold = map_get_pointer(holds, waiter, 0);

	if (hold && cause->waker.kind == WAKER_HOLDER && cause->waker.tid == hold->holder &&
	    cause->lock.address == hold->address)
		cause->waker.stack = kept_stack_record(&hold->stack);
}

static void free_hold(struct noted_hold *hold)
{
	if (hold)
		vec_free(&hold->stack.frames);
	free(hold);
}

void holds_forget(struct map *holds, uint32_t waiter)
{
	free_hold(map_get_pointer(holds, waiter, 0));
	map_remove(holds, waiter, 0);
}

void holds_clear(struct map *holds)
{
	map_each (entry, holds)
		free_hold(entry->value.pointer);
	map_free(holds);
}
