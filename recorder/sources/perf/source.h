/* The source that uses perf_event_open, for samples, off-CPU intervals, probes and tracepoints. */
#pragma once

#include "recorder/sources/source.h"

struct event_source *perf_source_new(const struct source_setup *setup, struct error *err);
/* Lends it the ptrace source that stands by, for the stacks that the kernel's copy cannot hold. */
void perf_source_lend_tracer(struct event_source *source, struct event_source *ptrace);
/* Tries to spare a process that another sampler has taken the interrupts of the clocks. */
bool perf_source_rest_clocks(struct event_source *source, uint32_t pid, struct error *err);
/* Undoes that, for all. */
void perf_source_wake_clocks(struct event_source *source);
