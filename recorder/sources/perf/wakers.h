/* Who is behind a wake-up, and who has lately released each lock. */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/sources/perf/wake_probe.h"

struct lock_release {
	uint64_t time;
	struct kept_waker waker;
};

struct lock_releases {
	struct lock_release *at; /* the oldest first */
	size_t len, cap;
};

/* A zeroed one is empty. */
struct waker_finder {
	struct map clues;    /* by an address in the kernel */
	struct map releases; /* by pid and address */
	struct kept_waker found;
};

void waker_finder_clear(struct waker_finder *finder);
/* Wake-ups are told apart by the kernel's names, which may take a while to read. */
bool waker_finder_prepare(struct pipeline *pipeline, struct error *err);
/* It lasts until the next call. NULL on failure. */
const struct kept_waker *waker_find(struct waker_finder *finder, struct pipeline *pipeline,
				    const struct probe_report *wake, struct error *err);

/* Adds one to those of that lock, and gives them all. NULL when out of memory. */
const struct lock_releases *waker_note_release(struct waker_finder *finder, uint32_t pid,
					       uint64_t address, uint64_t time,
					       const struct kept_waker *waker);
/* Forgets the locks that have not been released since that time. */
void waker_finder_prune(struct waker_finder *finder, uint64_t since);
