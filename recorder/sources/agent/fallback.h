/* Gives ptrace a process that the agent cannot sample, and says so if that is refused too. */
#pragma once

#include "recorder/sources/source.h"

struct fallback {
	const struct source_setup *setup;
	struct event_source *ptrace; /* that stands by */
	struct event_source *perf;   /* NULL where there are no perf events */
	bool has_agent, has_told;
};

/* False only if the recording cannot go on. */
bool fallback_take(struct fallback *fallback, uint32_t pid, bool *is_taken, struct error *err);
/* The same for the child that a thread is about to spawn. */
bool fallback_take_child(struct fallback *fallback, uint32_t tid, struct error *err);

/*
 * A source that gives nothing itself. Among the processes that perf events sample, it finds each
 * Python that the agent has not entered, and gives that to ptrace.
 */
struct event_source *python_watch_new(struct fallback *fallback, struct error *err);
