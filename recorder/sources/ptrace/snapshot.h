/* Copies the stack of a thread that stands still, and knows again a place where it has slept. */
#pragma once

#include "recorder/sources/ptrace/sampler.h"

/* Those of its last stop. */
struct unwind_state snapshot_registers(const struct tracee *tracee);
/* Replaces `tracee->running`. */
void snapshot_running(struct ptrace_sampler *sampler, struct tracee *tracee);
/* Replaces `frames` by the thread's Python frames of now, if it has any. `wait` may be NULL. */
void snapshot_python_frames(const struct tracee *tracee, const struct capture *capture,
			    const struct raw_syscall *wait, struct buffer *frames);

/* Goes by the native frames alone. NULL if the place is new. */
struct kept_capture *sleep_site_find(struct ptrace_sampler *sampler, struct tracee *tracee,
				     const struct sleep_place *place);
/* Takes a snapshot, in place of the oldest. */
struct kept_capture *sleep_site_add(struct ptrace_sampler *sampler, struct tracee *tracee,
				    struct unwind_state user);
/* For a thread that is not to be stopped. */
struct unwind_state sleep_site_registers(const struct tracee *tracee,
					 const struct sleep_place *place);
