/* The tracer's end of its socket. It never blocks, as the program would have to wait too. */
#pragma once

#include "base/buffer.h"
#include "recorder/sources/ptrace/message.h"

struct outbox {
	int fd;
	struct buffer queue;
	size_t sent;
	uint64_t flushed_at;
	bool is_urgent, is_jammed;
};

/* Gives the message its time. Samples for which there is no room become a loss. */
void outbox_put(struct outbox *outbox, struct message message, const void *tail, size_t size);
/* Sends what is worth waking the recorder for. */
void outbox_tend(struct outbox *outbox);
/* Sends all, however long that takes. */
void outbox_finish(struct outbox *outbox);
