/* The source that uses perf_event_open, for samples, off-CPU intervals, probes and tracepoints. */
#pragma once

#include "recorder/sources/source.h"

struct event_source *perf_source_new(const struct source_setup *setup, struct error *err);
