/* A profile's stacks as a page has them: by function, and no more than a browser opens quickly. */
#pragma once
#include "reader/profile/call_tree.h"

/* What stands for the frames that were thinned out. */
#define RARE_NAME "[rare calls]"

/* The event whose cells are changes to what is live in the heap. */
#define LIVE_ID (WALL_ID + 1)

struct page_stack {
	uint32_t node, thread, event;
	uint32_t self;	  /* the frame whose self cost it is */
	uint64_t samples; /* that have times of their own */
	double share;	  /* of its event */
};

struct page_thread {
	struct thread_record record;
	const char *host;
};

/* The frames are the profile's functions, then RARE_NAME, then the names of threads. */
struct page_stacks {
	struct profile *profile;
	struct call_tree calls;
	VEC(struct page_stack) all;
	VEC(struct page_thread) threads;
	struct strings comms;
	struct map by_thread, by_comm;
	struct map by_bucket; /* from a node and a context of the profile to an index plus 1 */
	struct map by_block;  /* the same for the stacks of LIVE_ID */
	struct map equal_blocks;
	double rare_share; /* paths with less of their event were thinned out; 0 if none was */
};

/* Of all events if `event` is NULL. False when out of memory. */
bool stacks_gather(struct page_stacks *stacks, struct profile *profile,
		   const struct trace_event *event);
/* After that: a block's stack of LIVE_ID, which is added if it is new. False when out of memory. */
bool stacks_of_block(struct page_stacks *stacks, const struct bucket *block, uint32_t *index);
/* The number of a thread, which is added if it is new. False when out of memory. */
bool stacks_thread(struct page_stacks *stacks, const struct thread_record *thread, uint32_t *index);
void stacks_free(struct page_stacks *stacks);

struct cell {
	uint32_t stack;
	uint32_t first, last;	  /* slices; they differ only for off-CPU intervals */
	uint64_t samples, weight; /* those of LIVE_ID may be negative */
};

/* Samples summed by stack and by slice of time. The slices widen if there are too many sums. */
struct cells {
	uint64_t duration, slice; /* in nanoseconds */
	bool are_widened;
	VEC(struct cell) all;
	struct map by_place;
};

void cells_init(struct cells *cells, uint64_t duration);
/* Times count from the trace's start, and both belong to the sample. False when out of memory. */
bool cells_add(struct cells *cells, uint32_t stack, struct range times, struct cost cost);
void cells_free(struct cells *cells);
