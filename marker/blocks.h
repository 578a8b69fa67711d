/*
 * Each thread writes in a block of its own, so a hit needs no lock and no atomic read-modify-write.
 * A signal handler that interrupts a hit writes in another block, one level deeper.
 */
#pragma once

#include "marker/session.h"

#define LEVELS 4
#define TIME_RECORD_SIZE (sizeof(struct mark_head) + sizeof(uint32_t))

struct level {
	unsigned char *at, *end, *start;
	struct mark_block *block;
	uint32_t time_high;
	bool was_refused;
	bool has_gap;	     /* hits were left out since its last one */
	uint32_t refused_at; /* the memory's `released` then */
};

struct thread_state {
	unsigned depth;
	struct level levels[LEVELS];
	struct open_counter {
		struct mark_counter what;
		int fd_plus_1;
	} counters[MARK_MAX_COUNTERS];
};

/* This model never allocates, which a signal handler could not afford. */
extern __thread struct thread_state tr__thread __attribute__((tls_model("initial-exec")));

bool tr__blocks_start(void);
void tr__blocks_stop(void);
void tr__blocks_after_fork(void);
/* Gives the level room for `size` bytes at that time, in a new block if need be. */
bool tr__make_room(struct level *level, size_t size, uint64_t now) __attribute__((cold));

static inline unsigned char *put_head(unsigned char *at, uint32_t id, size_t size, uint64_t time)
{
	struct mark_head head = { .id = id, .words = size / 4, .time_low = time };

	memcpy(at, &head, sizeof(head));
	return at + sizeof(head);
}

static inline void level_leave(void)
{
	/* Only this thread's signal handlers look at the depth: all that it wrote must come first.
	 */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	tr__thread.depth--;
}

/* For a hit that is left out without asking for room. The next one will ask, and tell of it. */
static inline void note_gap(void)
{
	unsigned depth = tr__thread.depth;

	if (depth < LEVELS) {
		tr__thread.levels[depth].has_gap = true;
		tr__thread.levels[depth].time_high = UINT32_MAX;
	}
}

static inline void count_lost(uint32_t id)
{
	__atomic_fetch_add(&session_definition(id)->lost, 1, __ATOMIC_RELAXED);
}

/* NULL if the hit must be dropped, which is counted. Else there are `size` bytes at level->at. */
static inline struct level *level_enter(uint32_t id, size_t size, uint64_t *now)
{
	unsigned depth = tr__thread.depth++;
	struct level *level = &tr__thread.levels[depth % LEVELS];

	/* A handler that comes after this sees the new depth, and leaves the level alone. */
	__atomic_signal_fence(__ATOMIC_SEQ_CST);
	*now = session_now();
	if (__builtin_expect(depth < LEVELS, true) &&
	    (__builtin_expect((size_t)(level->end - level->at) >= size &&
				      *now >> 32 == level->time_high,
			      true) ||
	     tr__make_room(level, size, *now)))
		return level;
	count_lost(id);
	level_leave();
	return NULL;
}

static inline void level_commit(struct level *level, unsigned char *end)
{
	level->at = end;
	/* Orders the record before this, for the recorder, which loads it with acquire. */
	__atomic_store_n(&level->block->used, end - level->start, __ATOMIC_RELEASE);
	level_leave();
}
