/* How an event's samples were taken: by which samplers, and at what rate in truth. */
#pragma once

#include "reader/profile/profile.h"

/* As in "at 999 Hz" or "at 250 Hz of the 999 asked". Empty if no frequency applies. */
struct path event_say_frequency(const struct trace_event *event);
/* As in "by perf events (25.0%), by the agent (75.0%)". Empty for perf events alone. */
struct path profile_say_samplers(const struct profile *profile, const struct trace_event *event);
/* Whether most samples leave it out. The agent and ptrace count it where perf events may not. */
bool profile_lacks_kernel_time(const struct profile *profile, const struct trace_event *event);
/* The rates and the samplers, as members of an object that is open. */
void profile_write_samplers(const struct profile *profile, const struct trace_event *event,
			    struct json *json);
