/* The functions that call one function, and those that it calls. Inlining counts as calling. */
#pragma once

#include "reader/profile/aggregate.h"

/* A row's total is of the samples whose stacks have that call, once or more. Heaviest first. */
struct neighbours {
	struct rows callers, callees;
	struct cost self, total; /* of the function itself */
};

/* False when out of memory. */
bool neighbours_gather(struct neighbours *neighbours, const struct profile *profile,
		       const struct trace_event *event, const struct function *function);
void neighbours_free(struct neighbours *neighbours);
