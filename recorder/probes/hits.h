/* Turns the kernel's samples of probes and tracepoints into marks. */
#pragma once

#include "recorder/pipeline.h"
#include "recorder/probes/plan.h"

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
};

/* States the stream, and the events unless they are many, which then come with their first hits. */
bool hits_start(struct probe_hits *hits, struct error *err);
/* `raw` is the sample's payload. */
bool hits_take(struct probe_hits *hits, const struct kernel_event *from, struct capture *capture,
	       struct cursor raw, struct error *err);
bool hits_lose(struct probe_hits *hits, struct probe_event *event, uint64_t time, uint64_t count,
	       struct error *err);
/* Must follow the hits of each round. */
bool hits_flush(struct probe_hits *hits, struct error *err);
void hits_free(struct probe_hits *hits);
