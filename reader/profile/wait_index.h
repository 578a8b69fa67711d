/*
 * The interner's tables for waits: each distinct waker and lock once, and the waits that came in
 * slices, which learn their waker only from the last.
 */
#pragma once

#include "reader/profile/profile.h"

struct wait_slice {
	uint64_t wait, time;
	uint32_t run, tid;
	uint32_t waker; /* an index plus 1, or 0 */
};

struct long_wait {
	struct wait_slice last; /* so far */
	struct indices heirs;	/* the contexts of its slices that have no waker of their own */
};

/* A zeroed one is empty. */
struct wait_index {
	struct map wakers, waker_parts, locks, lock_parts;
	struct map by_number; /* by thread and attribute `wait`, to an index of the next plus 1 */
	VEC(struct long_wait) long_waits;
};

/*
 * The index plus 1 of the profile's equal one, which is added if it is new; 0 when out of memory.
 * Strings must be pooled, and `thread` is a number that only equal threads share.
 */
uint32_t wait_index_waker(struct wait_index *index, struct profile *profile,
			  const struct waker *waker, uint32_t thread);
uint32_t wait_index_lock(struct wait_index *index, struct profile *profile,
			 const struct lock *lock);

/* Slices and new contexts may come in any order, and slices again. False when out of memory. */
bool wait_index_add_slice(struct wait_index *index, struct profile *profile,
			  const struct wait_slice *slice);
bool wait_index_add_context(struct wait_index *index, struct profile *profile, uint32_t number);
void wait_index_free(struct wait_index *index);
