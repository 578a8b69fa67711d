/*
 * For stacks that the kernel's copy cannot hold, as they are too deep or go on elsewhere. All
 * samples of the clocks pass through here. A process whose samples are cut in that way is traced
 * from then on, and stand_in.h says what becomes of its stops.
 */
#pragma once

#include "recorder/sources/perf/events.h"

struct deep_stacks {
	const struct source_setup *setup;
	const struct perf_events *events;
	struct event_source *ptrace; /* NULL if nothing is to be traced */
	struct map holes;	     /* in stacks */
	struct map processes;	     /* by pid */
	struct map programs;	     /* that have overflowed, by the ids of their objects */
	struct map rivals;	     /* for ptrace_find_rival() */
	struct kept_stack stack;     /* in hand */
	bool is_alert;		     /* the next samples may settle whether to trace a process */
	bool is_wary;		     /* or one that is known to need it will be traced at them */
	bool has_told;
};

/* Forgets the processes of a run. */
void deep_clear(struct deep_stacks *deep);
void deep_free(struct deep_stacks *deep);

/* Takes the stops up to that time, before the pipeline goes past it. */
bool deep_reach(struct deep_stacks *deep, uint64_t time, struct error *err);
/* In place of pipeline_sample(). */
bool deep_take_sample(struct deep_stacks *deep, const struct capture *sample, struct error *err);
/* After all samples up to that time. */
bool deep_tend(struct deep_stacks *deep, uint64_t time, struct error *err);
/* How long the rings may be left unread. */
int deep_patience_ms(const struct deep_stacks *deep);
/* Writes all samples that are held. */
bool deep_settle(struct deep_stacks *deep, struct error *err);
