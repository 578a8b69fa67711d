/*
 * Gives a trace's samples, marks and dated records in time order. A file that was loaded is read a
 * second time, and only chunks that overlap in time are held back to be sorted. A pipe is read
 * once, as it comes, and what it has given is released at each of its checkpoints.
 */
#pragma once

#include "reader/profile/heap.h"

struct replay_visitor {
	void *context;
	/* Before samples are given that have addresses with no names yet. May be NULL. */
	bool (*name)(void *context, struct error *err);
	/*
	 * The bucket is that of this sample alone. Those of `peak` and `leak` are of all the blocks
	 * with one stack and context, and come at the time of their run's peak and end; from a
	 * pipe, last.
	 */
	bool (*sample)(void *context, uint64_t time, const struct bucket *bucket,
		       struct error *err);
	/* May be NULL. `stack` is NULL unless one was taken, which has come as a sample too. */
	bool (*mark)(void *context, const struct mark *mark, const struct bucket *stack,
		     struct error *err);
	/* When all that is known of a pipe has been given. */
	bool (*pause)(void *context, struct error *err);
	/* May be NULL. */
	bool (*record)(void *context, const struct record *record, struct error *err);
	/* May be NULL. Each block of the heap at its end, but in no order with the rest. */
	heap_block_taker *block;
	/* May be NULL. In the order of each run, also before the filter's times; stacks are raw. */
	heap_watcher *change;
	/* Or else, if the profile has `latency`, the samples are those of that event. */
	bool is_as_recorded;
};

bool profile_replay(struct profile *profile, const struct replay_visitor *visitor,
		    struct error *err);
