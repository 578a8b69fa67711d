/* Turns the kernel's samples of probes and tracepoints into marks. */
#pragma once

#include "probe/plan/hit.h"
#include "recorder/core/pipeline.h"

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

	struct call_table calls;
	bool has_too_deep;
};

/* States the stream, and the events unless they are many, which then come with their first hits. */
bool probe_hits_start(struct probe_hits *hits, struct error *err);
/* `raw` is the sample's payload. */
bool probe_hits_take(struct probe_hits *hits, const struct kernel_event *from,
		     struct capture *capture, struct cursor raw, struct error *err);
bool probe_hits_note_gap(struct probe_hits *hits, struct range gap, struct error *err);
bool probe_hits_lose(struct probe_hits *hits, struct probe_event *event, uint64_t time,
		     uint64_t count, struct error *err);
/* Tells of the hits that the kernel itself has passed over since the last time. */
bool probe_hits_count_misses(struct probe_hits *hits, uint64_t time, struct error *err);
/* Must follow the hits of each round. */
bool probe_hits_flush(struct probe_hits *hits, uint64_t time, struct error *err);
void probe_hits_free(struct probe_hits *hits);
