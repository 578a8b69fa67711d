#include "reader/profile/latency.h"

const struct trace_event *profile_find_event(struct profile *profile, const char *name,
					     struct error *err)
{
	return trace_find_event(&profile->trace, name, err);
}
