/*
 * Joins a recorder to top's totals. The recorder is a process of its own, a thread reads its trace,
 * and another its command's output, so that none of them ever waits for the terminal.
 */
#pragma once

#include <stdatomic.h>

#include "app/recording.h"
#include "reader/views/top/feed.h"

struct top_session {
	struct top_totals totals;
	struct top_feed feed;
	const struct read_options *options;
	const struct listener *terminal;
	struct listener listener; /* for the reader: the same, or one that captures */
	pid_t recorder;		  /* 0 once it has been reaped */
	int trace, output;
	bool is_capturing, has_command;

	pthread_t reader, drainer;
	bool has_reader, has_drainer;
	atomic_bool is_over, has_failed, is_closing;
	struct error err;

	pthread_mutex_t lock; /* guards the rest */
	struct buffer tail;   /* the end of what was captured */
	uint64_t dropped;
};

struct top_plan {
	struct record_options *record;
	const struct read_options *read;
	const struct listener *listener;
	uint64_t window_ns;
	/* Keep the command from the terminal, and hold its output and all warnings back. */
	bool captures;
};

/* To be called before any thread is started. It needs session_free() whatever the result. */
bool session_start(struct top_session *session, const struct top_plan *plan, struct error *err);
/* The recording has ended or failed, or a signal has asked us to stop. */
bool session_should_end(const struct top_session *session);
/* Appends the last lines that were captured, as harmless text. */
void session_put_tail(struct top_session *session, FILE *out, size_t lines);
/*
 * Ends the recording and the command, and passes on what was captured. False if anything failed,
 * which has been said then. The totals stay.
 */
bool session_finish(struct top_session *session, FILE *out);
void session_free(struct top_session *session);
