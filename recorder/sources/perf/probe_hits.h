/* Turns the kernel's samples of probes and tracepoints into marks. */
#pragma once

#include "probe/plan/plan.h"
#include "recorder/core/pipeline.h"
#include "recorder/sources/perf/probe_calls.h"

#define PROBE_STREAM 2

struct probe_hits {
	struct probe_plan *plan;
	struct pipeline *pipeline;

	/* Hits of one thread that follow one another share a batch. */
	struct thread_record thread;
	char comm[COMM_SIZE];
	VEC(struct waiting_hit {
		const struct probe_event *event;
		uint64_t time;
		size_t size;
	}) waiting;
	struct buffer bodies;

	struct call_table open;
	uint64_t calls;	      /* that have been given numbers */
	uint64_t blind_until; /* an entry before this time may have a return that was lost */
	bool has_too_deep;
};

/* States the stream, and the events unless they are many, which then come with their first hits. */
bool hits_start(struct probe_hits *hits, struct error *err);
/* `raw` is the sample's payload. */
bool hits_take(struct probe_hits *hits, const struct kernel_event *from, struct capture *capture,
	       struct cursor raw, struct error *err);
bool hits_lose(struct probe_hits *hits, struct probe_event *event, uint64_t time, uint64_t count,
	       struct error *err);
/* Says that hits may be missing from the last one that was taken up to that time. */
void hits_lose_sight(struct probe_hits *hits, uint64_t until);
/* Tells of the hits that the kernel itself has passed over since the last time. */
bool hits_count_misses(struct probe_hits *hits, uint64_t time, struct error *err);
/* Must follow the hits of each round. */
bool hits_flush(struct probe_hits *hits, uint64_t time, struct error *err);
void hits_free(struct probe_hits *hits);
