/*
 * The event `latency`: wall time, with each moment shared among the threads that ran in it. It is
 * `wall` with other weights, which take the place of the recorded ones in the profile's buckets and
 * in its replays. So a profile that has it has no other event to show.
 */
#pragma once

#include "reader/profile/profile.h"
#include "reader/trace/wall.h"

/* The function of time that no sample tells of, and its thread's name if it has no thread. */
#define UNSAMPLED_NAME "[not sampled]"

struct latency_sample {
	uint64_t time, weight;
	uint32_t node, context;
};

/* It lies in the trace's arena. */
struct latency {
	struct trace_event event;
	const struct latency_sample *samples; /* in order of time */
	size_t count;
	uint64_t state_ns[STATE_COUNT]; /* STATE_NONE has what was not sampled */
};

/* As trace_find_event(), but it also works out `latency`, which must be before profile_name(). */
const struct trace_event *profile_find_event(struct profile *profile, const char *name,
					     struct error *err);

/* As state_name(), but of time that no thread accounts for it says that it is not known. */
static inline const char *context_state_name(const struct context *context)
{
	return !context->thread.tid && streq(context->thread.comm, UNSAMPLED_NAME) ?
		       "unknown" :
		       state_name(context_state(context));
}
