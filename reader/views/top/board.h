/*
 * The running totals of a live view, for a recent window and since the start. One thread counts,
 * and any other takes snapshots. Neither holds the lock while it waits for anything else.
 */
#pragma once

#include <pthread.h>

#include "reader/trace/trace.h"

enum top_group {
	GROUP_FUNCTION,
	GROUP_DSO,
	GROUP_THREAD,
};

enum top_period {
	PERIOD_WINDOW,
	PERIOD_ALL,
	PERIOD_COUNT,
};

struct share {
	uint64_t self, total; /* weights */
};

struct top_row {
	enum top_group group;
	const char *name;
	const char *home; /* a function's binary, or a thread's ids */
	const char
		*unit; /* the file that a function is private to, an overload's parameters, or "" */
	struct share shares[PERIOD_COUNT];
};

/* Something that is counted. Whoever makes one fills in the names, and zeroes the rest. */
struct top_entry {
	struct top_row row;
	struct share pending;
	uint64_t last_sample;
	bool is_pending, is_listed;
};

struct top_sums {
	uint64_t samples, weight, lost, cut;
};

struct top_entries {
	struct top_entry **at;
	size_t len, cap;
};

struct board {
	uint64_t window_ns;

	/* The counting thread's own. */
	struct top_entries touched;
	struct top_sums pending;
	uint64_t sample_number, pending_since;
	struct map threads;
	struct top_entry other_threads;

	pthread_mutex_t lock; /* guards all that follows, and the shares of all entries */
	struct top_entries entries;
	VEC(struct top_batch) batches; /* of the window, oldest first */
	struct top_sums sums[PERIOD_COUNT];
	uint64_t start, time;
	bool has_ended;
	struct buffer event, notes;
};

void board_init(struct board *board, uint64_t window_ns);
void board_free(struct board *board);

/* For the counting thread. What has a result is false or NULL when out of memory. */
struct top_entry *board_thread(struct board *board, const struct thread_record *thread);
void board_begin_sample(struct board *board, uint64_t time, uint64_t weight, bool is_cut);
/* However often an entry is in a sample, it counts once towards its total. */
bool board_count(struct board *board, struct top_entry *entry, uint64_t weight, bool is_self);

struct top_news {
	uint64_t start, time; /* of the recording, and up to which all is known */
	uint64_t lost;	      /* since the last news */
	bool has_ended;
	const char *event;
	const struct buffer *notes; /* strings, one behind the other */
};

/* Makes what was counted visible. Entries from board_thread() must be asked for again. */
bool board_publish(struct board *board, const struct top_news *news);

struct top_snapshot {
	VEC(struct top_row) rows;
	struct top_sums sums[PERIOD_COUNT];
	uint64_t spans_ns[PERIOD_COUNT];
	const char *event;
	struct strings notes;
	struct arena arena;
};

/* Whether the recording is known to have begun. */
bool board_has_begun(struct board *board);
void board_reset(struct board *board);
/* Replaces `out`, which stays valid whatever happens to the board. False when out of memory. */
bool board_snapshot(struct board *board, struct top_snapshot *out);
void snapshot_free(struct top_snapshot *snapshot);
