/*
 * The first stage: order by time. It holds what came before its time, which is changes to tasks and
 * deferred events, and knows whether triggers have the recording on or off.
 */
#pragma once

#include "recorder/core/capture.h"
#include "recorder/core/ledger.h"

/*
 * A reader pairs the end of a span with the thread's innermost open beginning of that name. Where
 * hits were left out, that may be another span's. This follows one name, to find such ends.
 */
struct span_nesting {
	uint32_t depth;	 /* of the beginnings that no gap has followed */
	bool has_doubts; /* there are others below those */
};

/* False for an end that would be paired with a beginning from before a gap. */
static inline bool span_nesting_admit(struct span_nesting *name, bool is_end)
{
	if (is_end && !name->depth)
		return !name->has_doubts;
	name->depth += is_end ? -1 : 1;
	return true;
}

/* Hits of that name may be missing here. */
static inline void span_nesting_break(struct span_nesting *name)
{
	name->has_doubts |= name->depth > 0;
	name->depth = 0;
}

/* A hit of which it is not yet known whether a probe had switched the recording off. */
struct deferred_mark {
	struct thread_record thread;
	uint32_t event;
	const char *types;
	struct cursor body;
	uint32_t span; /* numbers the names of spans, from 1 */
	bool is_end;
};

/* With no capture, mark or operation on the heap it is a trigger, which switches the recording. */
struct deferred_event {
	uint64_t time, order;
	struct capture *capture;
	struct deferred_mark *mark;
	struct heap_operation heap;
	bool is_on;	/* after a trigger */
	bool needs_on;	/* or else it is dropped */
	bool is_sample; /* and not the stack of a mark */
};

static inline bool deferred_is_trigger(const struct deferred_event *event)
{
	return !event->capture && !event->mark && !event->heap.action;
}

struct timeline {
	VEC(struct change) changes; /* by time */
	VEC(struct deferred_event) deferred;
	size_t changes_taken, deferred_taken;
	uint64_t order; /* which decides between events of one time */
	bool is_unsorted;
	struct map open_spans; /* a packed span_nesting, by thread and name */
	bool is_off;
	uint64_t switched_at, off_ns;
};

void timeline_free(struct timeline *timeline);

/* Copies it, and its command. */
bool timeline_add_change(struct timeline *timeline, const struct change *change, struct error *err);
/* The earliest, unless it is after `time`. It lasts until the next is added. */
static inline const struct change *timeline_take_change(struct timeline *timeline, uint64_t time)
{
	if (timeline->changes_taken == timeline->changes.len ||
	    timeline->changes.at[timeline->changes_taken].time > time)
		return NULL;
	return &timeline->changes.at[timeline->changes_taken++];
}

void timeline_drop_taken(struct timeline *timeline);

/* Copies the event, and all that it points to. */
bool timeline_defer(struct timeline *timeline, struct deferred_event event, struct error *err);

static inline bool timeline_has_deferred(const struct timeline *timeline)
{
	return timeline->deferred_taken < timeline->deferred.len;
}

/* Follows triggers up to the next capture or mark to record. `due` stays empty if none is due. */
bool timeline_take_deferred(struct timeline *timeline, uint64_t time, struct deferred_event *due,
			    struct error *err);
void deferred_event_free(struct deferred_event *event);

/* For a trigger that comes in order. */
void timeline_switch(struct timeline *timeline, uint64_t time, bool is_on);
/* That time on a clock which stands still while the recording is off. */
uint64_t timeline_recorded_time(const struct timeline *timeline, uint64_t time);
