/*
 * What the tracer sends to the recorder, in order of time; both are the same program. The tracer's
 * end never blocks, as the traced program would have to wait too.
 */
#pragma once

#include <stdatomic.h>

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

enum message_kind {
	MESSAGE_CHANGE,	 /* to a task; that of an exec is followed by its command line */
	MESSAGE_MAPPING, /* followed by its name */
	MESSAGE_SAMPLES, /* followed by their stacks, their chain and their runtime's frames */
	MESSAGE_HOLDER, /* the same, for a stack that a thread had while it held the cause's lock */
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
	uint64_t count;		 /* of samples, all alike */
	bool stands_in;		 /* it is no sample, but a stack for those of perf events */
	struct wait_cause cause; /* of blocked time */
	uint64_t ended_at;	 /* the same; the thread may have run since */
	uint32_t waiter;	 /* for a holder */
	size_t tail_size;
	unsigned word; /* of their registers, or 0. No pointer means anything to the other side */
	union {
		struct change change;
		struct mapping mapping;
		struct capture capture;
	};
};

struct tracer_outbox {
	int fd;
	/* The recorder sees this. While it is clear, all that has a time has been sent. */
	atomic_bool *is_behind;
	bool is_prompt; /* it makes no batches */
	struct buffer queue;
	size_t sent;
	uint64_t flushed_at;
	bool is_urgent, is_jammed;
};

/* Gives the message its time. Samples for which there is no room become a loss. */
void outbox_put(struct tracer_outbox *outbox, struct tracer_message message, const void *tail,
		size_t size);

static inline void outbox_put_change(struct tracer_outbox *outbox, struct change change)
{
	outbox_put(outbox, (struct tracer_message){ .kind = MESSAGE_CHANGE, .change = change },
		   NULL, 0);
}

/* Sends what is worth waking the recorder for. */
void outbox_tend(struct tracer_outbox *outbox);
/* Sends all, however long that takes. */
void outbox_finish(struct tracer_outbox *outbox);
