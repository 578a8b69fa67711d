/*
 * Follows the blocks of a trace's heap, and gives the events `peak` and `leak` their buckets. A
 * block belongs to the thread that made it. Each run has a heap of its own, and an event's cost is
 * the sum over the runs. Memory follows the live blocks and the distinct stacks.
 */
#pragma once

#include "reader/profile/profile.h"

/* A sampled block that the filter takes, and that was live at some time within its times. */
struct heap_block {
	struct bucket bucket; /* its context is of `alloc` */
	/* On the trace's clock. The birth may be before the filter's times. */
	uint64_t birth, end;
	/*
	 * HEAP_KEPT if it outlives the run or the filter's times, where `end` then is.
	 * HEAP_RESTATED if it ended in a piece of the recording that is missing.
	 */
	enum heap_change fate;
};

typedef bool heap_block_taker(void *context, const struct heap_block *block, struct error *err);

/* A block that the filter takes comes (HEAP_UNTOLD) or meets its fate. False when out of memory. */
typedef bool heap_watcher(void *context, uint64_t time, const struct bucket *block,
			  enum heap_change fate);

/* Half the width of the 95% interval around the bytes of a heap event's cost. 0 if it is exact. */
double heap_error(struct cost cost);

/* The rest is for loading and replaying. `take` may be NULL, and is given each block at its end. */
struct heap *heap_new(struct profile *profile, heap_block_taker *take, void *context);
void heap_watch(struct heap *heap, heap_watcher *watch, void *context);
void heap_free(struct heap *heap);

/* As profile_place_sample(), for one of a heap event. Only an allocation gets a cost. */
bool heap_place_sample(struct heap *heap, const struct sample *sample, struct bucket *bucket,
		       struct error *err);
bool heap_take_record(struct heap *heap, const struct record *record, struct error *err);
/* Once the trace is read: ends the blocks that are still live. */
bool heap_finish(struct heap *heap, struct error *err);
/* After that: gives the profile its summary, and the buckets of `peak` and `leak`. */
bool heap_summarize(const struct heap *heap, struct error *err);
