/* What a merged trace will define, and what the ids and times of each input become in it. */
#pragma once

#include "reader/trace/trace.h"

/* One input. */
struct part {
	struct trace trace;
	VEC(struct stream_record) streams;
	VEC(struct origin_record) origins; /* its own, or itself as one */
	uint64_t run_count;		   /* also of those that only a thread tells of */
	uint64_t heap_time; /* the start of its last chunk with samples of the heap, or 0 */
	size_t heap_chunks; /* how many chunks it had by then */

	uint64_t shift;	       /* added to its times, modulo 2^64 */
	uint32_t first_origin; /* added to its origins' ids */
	uint32_t recording;    /* the same for pieces of one recording, unless they were merged */
	struct indices runs, events;
	struct map objects; /* by its id, to the merged one */
};

struct planned_event {
	struct event_record record;
	struct marker_record marker; /* its format is NULL if the event is no marker */
	size_t parts;		     /* that have it */
	const struct part *last_part;
};

struct plan {
	const struct listener *listener;
	struct pool strings;
	VEC(struct part *) parts;
	const struct part *first; /* on the wall clock; the merged trace has its clock */

	VEC(struct origin_record) origins;
	VEC(struct stream_record) streams;
	VEC(struct planned_event) events;
	VEC(struct object_record) objects; /* each at its id less 1 */
	VEC(struct caveat_record) caveats;
	struct map by_key; /* pooled texts that say what a definition is, to its index plus 1 */
};

/* Reads the parts, whose inputs must be open, and leaves out any that repeats another. */
bool plan_make(struct plan *plan, struct error *err);
void plan_free(struct plan *plan);
void part_free(struct part *part);

/* These two are its steps. */
bool plan_origins(struct plan *plan, struct error *err);
bool plan_definitions(struct plan *plan, struct error *err);

bool plan_write(struct plan *plan, int fd, struct error *err);

/* The time 0 means not known, on any clock. */
static inline uint64_t part_time(const struct part *part, uint64_t time)
{
	return time ? time + part->shift : 0;
}
