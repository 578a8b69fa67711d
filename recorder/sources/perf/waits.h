/*
 * Follows each thread on and off the CPUs, and turns the stretches between into samples of off-cpu
 * and cpu-wait. All but changes to tasks must come in the order of their times.
 */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/process/target.h"

struct waits {
	struct pipeline *pipeline;
	uint32_t first_event; /* off-cpu; cpu-wait follows it */
	bool takes_stacks;
	struct map threads;
	struct buffer copy;
	uint64_t sliced_at, peeked_at;
	uint64_t blind_until;
	bool has_lost_sight;
	bool was_denied;
};

/* The stack with which a thread is about to leave its CPU. */
bool waits_stack(struct waits *waits, const struct capture *capture, struct error *err);
/* The capture gives only the thread, the CPU and the time. */
bool waits_leave(struct waits *waits, const struct capture *who, bool is_preempted,
		 struct error *err);

bool waits_enter(struct waits *waits, uint32_t tid, uint64_t time, struct error *err);
bool waits_follow(struct waits *waits, const struct change *change, struct error *err);

/* Begins a stretch, if /proc shows the thread to be blocked. */
bool waits_adopt(struct waits *waits, struct task task, uint64_t time, struct error *err);
/* Switches may be missing from `time` to `until`, so no stretch may cover that. */
bool waits_lose_sight(struct waits *waits, uint64_t time, uint64_t until, struct error *err);

/* Follows each round. It looks for the stacks that are lacking, and slices long stretches. */
bool waits_tend(struct waits *waits, uint64_t time, struct error *err);
/* Writes all that is owed up to that time. */
bool waits_settle(struct waits *waits, uint64_t time, struct error *err);
/* Leaves it ready for another run. */
void waits_clear(struct waits *waits);
