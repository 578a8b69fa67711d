/*
 * Decides when to stop a thread, and charges its time to the stacks that the stops show. How much
 * there is to charge comes from the scheduler's accounts, so totals hold however late the tracer
 * is. But a stack stands only for the time around it: what ran unseen gets no samples.
 */
#pragma once

#include "recorder/sources/ptrace/tracee.h"

struct sampler_settings {
	uint64_t period_ns;
	size_t stack_bytes; /* at most; 0 for no stacks */
	struct argument_policy arguments;
	bool on_cpu, off_cpu;
	bool is_beside_perf; /* whose events tell of tasks and mappings */
	bool tells_holds;    /* as those events take every stop for a wait */
};

struct ptrace_sampler {
	struct sampler_settings settings;
	uint64_t tick_ns; /* how often the threads are to be looked at */
	struct tracer_outbox outbox;
	const struct map *threads; /* all tracees, by tid */
	struct call_reader *calls; /* NULL unless waits are to be explained */
	struct buffer scratch;
	uint64_t last_deep_at; /* the end of the rest after the last stop that was deep */
	bool is_crowded;       /* there are too many threads to look at each in every period */
	uint64_t unclaimed_ns; /* CPU time of short tasks and turns that no look has found */
};

/* Fits the settings to this kernel. */
void sampler_start(struct ptrace_sampler *sampler);
/* Starts a thread's accounts. The time that it has used already counts only if it is new. */
void sampler_enrol(struct tracee *tracee, bool is_new);
/* Tells the recorder of a change to a thread. */
void sampler_announce(struct ptrace_sampler *sampler, const struct tracee *tracee,
		      enum change_kind kind, pid_t parent);
/* Tells it that the thread is off its CPU at this moment because of the tracer. */
void sampler_announce_hold(struct ptrace_sampler *sampler, const struct tracee *tracee);
/* Reads its status, and announces a new name. */
void sampler_read_status(struct ptrace_sampler *sampler, struct tracee *tracee);
/* Looks at a thread that is not stopped, and tells whether it should be. */
bool sampler_look(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t now);
/* For every stop, before the next. It completes `stop`. */
void sampler_take(struct ptrace_sampler *sampler, struct tracee *tracee, struct ptrace_stop *stop);
/* For the end of a thread or of its program. Closes the accounts, and forgets all stacks. */
void sampler_settle(struct ptrace_sampler *sampler, struct tracee *tracee);
/* For the stop at the start of exit. What the kernel does from here on belongs to this stack. */
void sampler_take_last(struct ptrace_sampler *sampler, struct tracee *tracee);
