/* Turns the time that the sampler charges to a stack into messages for the recorder. */
#pragma once

#include "recorder/sources/ptrace/sampler.h"

#define SLICE_NS NS_PER_SECOND

/* For time on a CPU, or spent waiting for one. */
void send_state(struct ptrace_sampler *sampler, const struct kept_capture *snapshot,
		enum thread_state state, uint64_t ns);
/* Sends so much of the time that it has been blocked, with its cause. */
void send_blocked(struct ptrace_sampler *sampler, struct tracee *tracee, uint64_t ns, bool is_last);
/* Tells of a stack that the holder of the waiter's lock had. */
void send_holder(struct ptrace_sampler *sampler, const struct tracee *waiter,
		 const struct kept_capture *holding);
