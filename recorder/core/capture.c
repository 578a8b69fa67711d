#include "recorder/core/capture.h"

static const void *append(uint8_t **end, const void *from, size_t size)
{
	const void *copy = size ? memcpy(*end, from, size) : from;

	*end += size;
	return copy;
}

struct capture *capture_copy(const struct capture *from)
{
	size_t kernel = from->kernel_chain.len * sizeof(uint64_t);
	size_t user = from->user_chain.len * sizeof(uint64_t);
	size_t cause = from->cause ? sizeof(*from->cause) : 0;
	struct capture *to =
		malloc(sizeof(*to) + cause + kernel + user + from->runtime_frames.left +
		       from->user.stack_size + from->user.other.size);
	uint8_t *end;

	if (!to)
		return NULL;
	*to = *from;
	end = (uint8_t *)(to + 1);
	to->cause = append(&end, from->cause, cause);
	if (cause)
		((struct wait_cause *)(to + 1))->waker.stack = (struct stack_record){};
	to->kernel_chain.at = append(&end, from->kernel_chain.at, kernel);
	to->user_chain.at = append(&end, from->user_chain.at, user);
	to->runtime_frames.at = append(&end, from->runtime_frames.at, from->runtime_frames.left);
	to->user.stack = append(&end, from->user.stack, from->user.stack_size);
	to->user.other.bytes = append(&end, from->user.other.bytes, from->user.other.size);
	return to;
}
