/*
 * Finds the traced threads that have stopped or ended. To wait for any thread, the kernel goes
 * through them all. So where there are many, those that are likely to have news are asked by name.
 */
#pragma once

#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#define LIKELY_THREADS 8

struct stop_finder {
	pid_t likely[LIKELY_THREADS]; /* the latest first */
	uint64_t search_at;	      /* all are not gone through again before this */
	bool is_search_owed;
};

void stop_finder_expect(struct stop_finder *finder, pid_t tid);
/*
 * Only peeks: the accounts of a dead thread stay readable, and a signal is still delivered if the
 * tracer should die. False if there is none, or none that is cheap to find.
 */
bool stop_finder_peek(struct stop_finder *finder, size_t threads, siginfo_t *info);
/* When to peek again, though nothing new is signalled. */
uint64_t stop_finder_due(const struct stop_finder *finder);
