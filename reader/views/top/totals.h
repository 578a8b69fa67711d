/*
 * The running totals of a live view, for a recent window and since the start. One thread publishes,
 * and any other takes snapshots. Neither holds the lock while it waits for anything else.
 */
#pragma once

#include <pthread.h>

#include "reader/profile/aggregate.h"

enum top_group {
	GROUP_FUNCTION,
	GROUP_DSO,
	GROUP_THREAD,
	GROUP_COUNT,
};

enum top_period {
	PERIOD_WINDOW,
	PERIOD_ALL,
	PERIOD_COUNT,
};

struct top_share {
	uint64_t self, total; /* weights */
};

struct top_row {
	enum top_group group;
	const char *name;
	const char *home; /* a function's binary, or a thread's ids */
	struct top_share shares[PERIOD_COUNT];
};

struct top_sums {
	uint64_t samples, weight, lost, cut;
};

struct top_totals {
	uint64_t window_ns;
	pthread_mutex_t lock; /* guards all that follows */
	VEC(struct top_entry *) entries;
	struct map by_key[GROUP_COUNT];
	struct pool titles;
	VEC(struct top_batch) batches; /* of the window, oldest first */
	struct top_sums sums[PERIOD_COUNT], published;
	uint64_t start, time;
	bool has_ended;
	struct buffer event, notes;
};

void totals_init(struct top_totals *totals, uint64_t window_ns);
void totals_free(struct top_totals *totals);

/* What has happened since the last update. */
struct top_update {
	const struct trace_event *event;
	struct rows rows[GROUP_COUNT]; /* their functions and dsos must outlast the totals */
	uint64_t start;		       /* of the recording */
	uint64_t since, time;	       /* of the first sample, and up to which all is known */
	bool has_ended;
	struct buffer notes; /* strings, one behind the other */
};

/* False when out of memory. */
bool totals_publish(struct top_totals *totals, const struct top_update *update);

struct top_snapshot {
	VEC(struct top_row) rows;
	struct top_sums sums[PERIOD_COUNT];
	uint64_t spans_ns[PERIOD_COUNT];
	const char *event;
	struct strings notes;
	struct arena arena;
};

/* Whether the recording is known to have begun. */
bool totals_has_begun(struct top_totals *totals);
void totals_reset(struct top_totals *totals);
/* Replaces `out`, which stays valid whatever happens to the totals. False when out of memory. */
bool totals_snapshot(struct top_totals *totals, struct top_snapshot *out);
void snapshot_free(struct top_snapshot *snapshot);
