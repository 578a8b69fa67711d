/*
 * Defines the heap's events, whose samples come from the agent. It records the resident size of
 * each process, and says so where that shows memory which no allocation accounts for.
 */
#pragma once

#include <sys/resource.h>

#include "recorder/sources/source.h"

struct event_source *heap_source_new(const struct source_setup *setup, struct error *err);
/* For a command that has ended, with what wait4() says of it. */
bool heap_source_take_usage(struct event_source *source, const struct rusage *usage,
			    struct error *err);
