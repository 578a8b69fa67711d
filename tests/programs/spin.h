/* Burns a set amount of the thread's own CPU time, so that shares hold on a busy machine too. */
#pragma once

#include <time.h>

#ifdef __clang__
#define KEEP __attribute__((noinline, disable_tail_calls))
#else
#define KEEP __attribute__((noipa, optimize("no-optimize-sibling-calls")))
#endif

static inline __attribute__((always_inline)) double thread_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

/*
 * When a host stalls its virtual machine, the thread's clock runs on but no timer fires. So a round
 * counts for at most this much more than four times the quickest, and the first, which has
 * none to compare with, for at most this much.
 */
#ifndef STALL_MS
#define STALL_MS 1
#endif

struct spin {
	double left, at, quickest;
};

static inline __attribute__((always_inline)) void spin_count_round(struct spin *spin)
{
	double round = thread_ms() - spin->at, most = STALL_MS;
	int is_first = spin->quickest >= 1e9;

	spin->at += round;
	if (round < spin->quickest)
		spin->quickest = round;
	if (!is_first)
		most += 4 * spin->quickest;
	spin->left -= round < most ? round : most;
}

/* Repeats the statement that follows for so much CPU time. */
#define REPEAT_FOR(ms)                                                                             \
	for (struct spin spin_state = { (double)(ms), thread_ms(), 1e9 }; spin_state.left > 0;     \
	     spin_count_round(&spin_state))

/* A macro, so that the time is its caller's own even where inlined frames are shown. */
#define SPIN(ms)                                                                                   \
	REPEAT_FOR (ms)                                                                            \
		for (int spin_count = 0; spin_count < 500000; spin_count++)                        \
	__asm__ volatile("" : "+r"(spin_count))
