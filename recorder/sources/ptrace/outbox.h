/*
 * What the tracer sends to the recorder, in order of time; both are the same program. The tracer's
 * end never blocks, as the traced program would have to wait too.
 */
#pragma once

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

enum message_kind {
	MESSAGE_TIME,	 /* all that is earlier has been sent */
	MESSAGE_CHANGE,	 /* to a task */
	MESSAGE_MAPPING, /* followed by its name */
	MESSAGE_SAMPLES, /* followed by their stack, and their runtime's frames */
	MESSAGE_LOSS,
	/* Each is followed by the name of a program whose file confers privileges. */
	MESSAGE_RELEASED, /* it has them, and is not traced */
	MESSAGE_DEPRIVED, /* it runs without them */
	MESSAGE_IDLE,	  /* nothing is left to sample, after `count` requests */
	MESSAGE_END,	  /* nothing is missing */
};

struct tracer_message {
	enum message_kind kind;
	enum thread_state state; /* that the samples are of */
	uint64_t time;
	uint64_t count; /* of samples, all alike */
	size_t tail_size;
	union {
		struct change change;
		struct mapping mapping;
		struct capture capture;
	};
};

struct tracer_outbox {
	int fd;
	struct buffer queue;
	size_t sent;
	uint64_t flushed_at;
	bool is_urgent, is_jammed;
};

/* Gives the message its time. Samples for which there is no room become a loss. */
void outbox_put(struct tracer_outbox *outbox, struct tracer_message message, const void *tail,
		size_t size);
/* Sends what is worth waking the recorder for. */
void outbox_tend(struct tracer_outbox *outbox);
/* Sends all, however long that takes. */
void outbox_finish(struct tracer_outbox *outbox);
