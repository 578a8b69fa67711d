/*
 * Few wake-ups are seen, and none without root. But the scheduler adds up a thread's time in run
 * queues. What is not otherwise explained of that came after the other wake-ups, and is taken in
 * equal parts from the next intervals that the thread is blocked for.
 */
#pragma once

#include "recorder/process/target.h"

/* A zeroed one knows nothing. */
struct queue_time {
	uint64_t checked_at, checked_at_recorded;
	uint64_t total; /* the scheduler's, then */
	int64_t owed;
	uint64_t wake_ups, share;
};

/* The part of a wait of that length that is taken to have followed its wake-up. */
uint64_t queue_time_guess(struct queue_time *queue, uint64_t length);

/* For all time in a queue that is written, known or guessed. */
static inline void queue_time_explain(struct queue_time *queue, uint64_t length)
{
	queue->owed -= (int64_t)length;
}

/* Asks the scheduler if that is due among so many threads. `recorded` is as in pipeline_reach(). */
void queue_time_check(struct queue_time *queue, struct task task, size_t threads, uint64_t time,
		      uint64_t recorded);
