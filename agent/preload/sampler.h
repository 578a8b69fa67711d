/*
 * Samples the threads of its process. Each has a timer of its CPU time, whose signal the kernel
 * raises only on the way back to user mode, so that no system call is interrupted. The recorder may
 * add a perf event that raises it more often.
 */
#pragma once

#include <signal.h>

#include "agent/preload/session.h"
#include "agent/python/walk.h"
#include "base/range.h"

struct agent_thread {
	uint32_t tid;
	int timer;
	bool has_timer, was_sampled, is_perf_driven;
	uint64_t charged_ns;		 /* of its CPU time, up to its first perf event */
	uint64_t system_ns;		 /* by the kernel's ticks, as far as charged */
	uint64_t timed_ns, perf_signals; /* as a message has them */
	unsigned silent_ticks;		 /* in user mode, since the last signal of its perf event */
	int64_t owed_ns;		 /* for its next sample */
	uint64_t rest_ns;		 /* what that must weigh at the least */
	struct range stack;   /* what is sure to be mapped above a stack pointer that is in it */
	stack_t signal_stack; /* ours */
	struct python_thread python;
};

/* This model never allocates, which a signal handler could not afford. */
extern __thread struct agent_thread this_thread __attribute__((tls_model("initial-exec")));

/* Makes `this_thread` that of a new thread, but for its stacks. */
void sampler_identify(void);
/* Announces the calling thread, and makes its timer. That of a program is yet to be run. */
void sampler_start(enum agent_message_kind kind, uint32_t parent_pid, unsigned flags, char **argv);
/* Sets the timer going, or stops it for the time being. */
void sampler_run(bool is_on);
void sampler_stop(void);
/* Charges the time that a program took to reach the agent to the loader's entry point. */
void sampler_charge_startup(uint64_t entry, uint64_t sp);
/* These copy for the calling thread, and give the size. `out` has PYTHON_COPY_SIZE bytes. */
size_t sampler_copy_python(void *out, uint64_t sp);
size_t sampler_copy_stack(struct message_writer *writer, uint64_t sp);
/* False if the signal is not ours. */
bool sampler_take_signal(const siginfo_t *info, const ucontext_t *context);
