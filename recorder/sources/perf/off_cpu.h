/*
 * Follows each thread on and off the CPUs, and turns the intervals between into samples of off-cpu
 * and cpu-wait. All but changes to tasks must come in the order of their times.
 */
#pragma once

#include "recorder/sources/perf/waiter.h"

struct off_cpu {
	struct waiters all;
	struct map threads;
	uint64_t sliced_at, shared_at, looked_at;
	uint64_t sweep_began_at; /* in a sweep, each Python thread has one turn to be looked at */
	uint64_t rested_at;	 /* when the other looks will have been paid for */
	uint64_t blind_until;
	bool has_gap;
};

/* False when out of memory. */
bool off_cpu_init(struct off_cpu *off_cpu, struct pipeline *pipeline,
		  const struct sampling *sampling);
void off_cpu_free(struct off_cpu *off_cpu);

/* The stack with which a thread is about to leave its CPU. */
bool off_cpu_stack(struct off_cpu *off_cpu, const struct capture *capture, struct error *err);
/* The capture gives only the thread, the CPU and the time. */
bool off_cpu_leave(struct off_cpu *off_cpu, const struct capture *who, bool is_preempted,
		   struct error *err);

bool off_cpu_take_report(struct off_cpu *off_cpu, const struct probe_report *report,
			 struct error *err);
bool off_cpu_enter(struct off_cpu *off_cpu, uint32_t tid, uint64_t time, struct error *err);
bool off_cpu_follow(struct off_cpu *off_cpu, const struct change *change, struct error *err);

/* Begins an interval, if /proc shows the thread to be blocked. */
bool off_cpu_adopt(struct off_cpu *off_cpu, struct task task, uint64_t time, struct error *err);
/* Switches may be missing from `time` to `until`, so no interval may cover that. */
bool off_cpu_note_gap(struct off_cpu *off_cpu, uint64_t time, uint64_t until, struct error *err);

/* Follows each round. It looks for the stacks that are lacking, and slices long intervals. */
bool off_cpu_tend(struct off_cpu *off_cpu, uint64_t time, struct error *err);
/* Writes all that is owed up to that time. */
bool off_cpu_settle(struct off_cpu *off_cpu, uint64_t time, struct error *err);
/* Leaves it ready for another run. */
void off_cpu_clear(struct off_cpu *off_cpu);
