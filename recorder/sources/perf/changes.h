/* Empties the rings of changes to tasks into the pipeline. */
#pragma once

#include "probe/plan/hit.h"
#include "recorder/sources/perf/counters.h"
#include "recorder/sources/perf/execs.h"
#include "recorder/sources/perf/off_cpu.h"
#include "recorder/sources/perf/resting.h"

/* The first of the two records that each mapping gives. */
struct half_mapping {
	bool is_held;
	enum perf_event_role role;
	struct mapping mapping;
	struct path name;
};

struct change_reader {
	struct perf_counters *counters;
	struct resting_clocks *resting;
	struct pipeline *pipeline;
	struct exec_watch execs;
	struct off_cpu *off_cpu;	 /* NULL unless time off the CPU is recorded */
	VEC(struct half_mapping) halves; /* by CPU */
	uint64_t announced_lost;	 /* for the caller to take */
	struct call_table *calls;	 /* NULL unless probes make spans */
	void *scratch;			 /* RING_MAX_RECORD bytes */
};

bool changes_drain(struct change_reader *reader, struct error *err);
