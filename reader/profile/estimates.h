/* How sure the figures of a heap event are, for people and for programs. */
#pragma once

#include "base/io.h"
#include "base/units.h"
#include "reader/profile/profile.h"

/* Rounded up: half the width of the 95% interval around the bytes. 0 if they are exact. */
uint64_t cost_error(struct cost cost);
uint64_t cost_calls(struct cost cost);
/* As the members `error` and `calls`, with a prefix. */
void cost_write_estimates(struct cost cost, const char *prefix, struct json *json);

/* "exact", "±4.1%", or "±1.5 MiB" where that is far more than the cost */
struct words say_heap_error(struct cost cost);
/* "3.0 MiB (±4.1%) in about 96 allocations" */
struct path say_heap_cost(struct cost cost);

/* An event's whole cost, whose error allows for small blocks of which none was sampled. */
struct cost heap_total(const struct profile *profile, const struct trace_event *event,
		       struct cost whole);
/* That as a sentence, which for `peak` has its time and the RSS. */
struct path say_heap_total(const struct profile *profile, const struct trace_event *event,
			   struct cost whole);
/* The same as members of an object that is open. */
void profile_write_heap_total(const struct profile *profile, const struct trace_event *event,
			      struct cost whole, struct json *json);
