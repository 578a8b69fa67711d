/* A sample and its stack, as writers give them and readers get them. */
#pragma once

#include "format/record.h"

#define MAX_STACK_DEPTH 32768

/* The object of an address that no known mapping covers. */
#define NO_OBJECT 0

struct frame {
	uint64_t offset; /* in the object's file; the address itself if there is no file */
	uint32_t object;
	bool exact; /* an instruction that was interrupted, not a return address */
};

/* Why a stack has no further caller. Every reason from STACK_FIRST_CUT on makes it a cut stack. */
enum stack_end {
	STACK_WHOLE = 0,
	STACK_NOT_TAKEN = 1,
	STACK_FIRST_CUT = 2,
	STACK_CUT_DUMP = 2,    /* the caller lies outside the copy of the stack */
	STACK_CUT_NO_RULE = 3, /* no unwind information, and no frame pointer to be trusted */
	STACK_CUT_INVALID = 4, /* the unwind information led to something that is no caller */
	STACK_CUT_DEPTH = 5,   /* a limit on the number of frames */
	STACK_CUT_OTHER = 6,   /* what a reader makes of a reason that it does not know */
	STACK_END_COUNT,
};

struct sample {
	uint64_t time, weight;
	uint32_t event;
	uint32_t cpu;
	enum stack_end end;
	struct attributes attributes; /* a writer may leave out those that have the usual value */
	const struct thread_record *thread;
	const struct frame *frames; /* outermost first */
	size_t depth;
	/* Of a wait, or NULL. A writer ignores their ids. */
	const struct waker_record *waker;
	const struct lock_record *lock;
	/* From a reader: how many outer frames are those of the sample before it on this thread. */
	size_t shared;
	/* Also from a reader: a small number for each frame, which is its own within the segment.
	 */
	const uint32_t *numbers;
	/* And where that segment starts in the file, which tells how long ids hold; or 0. */
	uint64_t segment_offset;
};

static inline bool frame_equal(const struct frame *a, const struct frame *b)
{
	return a->offset == b->offset && a->object == b->object && a->exact == b->exact;
}

/* The object and the kind of address in one number. */
static inline uint64_t frame_tag(const struct frame *frame)
{
	return (uint64_t)frame->object << 1 | frame->exact;
}

/* A place inside the instruction meant: a return address itself may be in the next function. */
static inline uint64_t frame_site(const struct frame *frame)
{
	return frame->offset - !frame->exact;
}
