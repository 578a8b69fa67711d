/* The event `latency`: wall time, with each moment shared among the threads that ran in it. */
#pragma once

#include "reader/profile/profile.h"

#define LATENCY_EVENT "latency"

/* As trace_find_event(), but it also works out `latency` when that is asked for. */
const struct trace_event *profile_find_event(struct profile *profile, const char *name,
					     struct error *err);
