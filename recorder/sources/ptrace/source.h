/* The source for where perf_event_open is refused: it stops the command's threads with ptrace. */
#pragma once

#include "recorder/sources/source.h"

/*
 * `reason` says why perf events are not used, and what to do about it. NULL if this source cannot
 * give what is asked for.
 */
struct event_source *ptrace_source_new(const struct source_setup *setup, const char *reason,
				       struct error *err);
