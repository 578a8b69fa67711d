/* Why a traced thread is blocked, and who holds what it waits for as the wait goes on. */
#pragma once

#include "recorder/sources/ptrace/sampler.h"

/* For every stop. The kernel takes some calls up again under another number, which tells nothing.
 */
void reason_note_stop(struct tracee *tracee, const struct ptrace_stop *stop);
/* Of a thread that is blocked in that call. */
struct wait_reason reason_find(struct ptrace_sampler *sampler, const struct tracee *tracee,
			       const struct raw_syscall *call);
bool reason_is_same(const struct wait_reason *a, const struct wait_reason *b);

/* What a new look at a wait has found. */
struct reason_review {
	bool has_new_holder;
	struct wait_reason reason;	    /* if so */
	const struct kept_capture *holding; /* a stack to be noted for the holder, or NULL */
};

/* For a thread that has not run since its reason was found. Most calls do nothing. */
struct reason_review reason_review(struct ptrace_sampler *sampler, struct tracee *tracee,
				   uint64_t now);
