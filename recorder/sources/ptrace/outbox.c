#include "recorder/sources/ptrace/outbox.h"

#include <errno.h>
#include <sys/socket.h>

#include "base/io.h"

#define BATCH_BYTES (128 * KIB)
#define BATCH_NS (10 * NS_PER_MS)
#define MOST_QUEUED (32 * MIB)

void outbox_put(struct tracer_outbox *outbox, struct tracer_message message, const void *tail,
		size_t size)
{
	struct cursor frames = {};
	bool is_full = outbox->queue.len - outbox->sent > MOST_QUEUED;

	if (message.kind == MESSAGE_HOLDER && is_full)
		return;
	if (message.kind == MESSAGE_SAMPLES && is_full) {
		message.kind = MESSAGE_LOSS;
		size = 0;
	}
	if (message.kind == MESSAGE_SAMPLES || message.kind == MESSAGE_HOLDER)
		frames = message.capture.runtime_frames;
	/* Before the clock is read. ptrace_drain() reads the two in the other order. */
	atomic_store(outbox->is_behind, true);
	message.time = monotonic_ns();
	message.tail_size = size + frames.left;
	buffer_bytes(&outbox->queue, &message, sizeof(message));
	buffer_bytes(&outbox->queue, tail, size);
	buffer_bytes(&outbox->queue, frames.at, frames.left);
	/* A file may not be there for long, and an idle tracer sleeps for good. */
	outbox->is_urgent |= message.kind == MESSAGE_MAPPING || message.kind == MESSAGE_IDLE;
}

static void send_queue(struct tracer_outbox *outbox, int flags)
{
	struct buffer *queue = &outbox->queue;
	ssize_t size = 0;

	while (!queue->failed && outbox->sent < queue->len &&
	       (size = send(outbox->fd, queue->at + outbox->sent, queue->len - outbox->sent,
			    flags | MSG_NOSIGNAL)) > 0)
		outbox->sent += size;
	outbox->is_jammed = size < 0 && errno == EAGAIN;
	if (outbox->sent == queue->len)
		atomic_store(outbox->is_behind, false);
	if (outbox->sent > queue->len / 2) {
		vec_drop_front(queue, outbox->sent);
		outbox->sent = 0;
	}
}

void outbox_tend(struct tracer_outbox *outbox)
{
	uint64_t now = monotonic_ns();

	if (!outbox->is_prompt && !outbox->is_urgent && !outbox->is_jammed &&
	    outbox->queue.len < BATCH_BYTES && now - outbox->flushed_at < BATCH_NS)
		return;
	outbox->flushed_at = now;
	outbox->is_urgent = false;
	send_queue(outbox, MSG_DONTWAIT);
}

void outbox_finish(struct tracer_outbox *outbox)
{
	send_queue(outbox, 0);
}
