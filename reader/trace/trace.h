/* All that a trace says apart from its samples: where it was made, of what, and what it lacks. */
#pragma once

#include "dso/resolve/resolver.h"
#include "format/cpu_time.h"
#include "format/decoder.h"
#include "format/heap.h"
#include "reader/trace/input.h"
#include "reader/trace/regions.h"

struct cost {
	uint64_t samples, weight;
	double squares; /* of the weights, which say how sure a sum of unequal ones is */
	double calls;	/* of the heap's events: how many allocations the samples stand for */
};

static inline struct cost cost_of_sample(uint64_t weight)
{
	return (struct cost){ .samples = 1,
			      .weight = weight,
			      .squares = (double)weight * (double)weight };
}

/* A sampled block of the heap, which stands for `weight` bytes in blocks of its size. */
static inline struct cost cost_of_block(uint64_t weight, uint64_t size)
{
	return (struct cost){
		.samples = 1,
		.weight = weight,
		.squares = size ? (double)weight * (double)(weight - MIN(size, weight)) : 0,
		.calls = size ? (double)weight / (double)size : 1
	};
}

static inline void cost_add(struct cost *sum, struct cost part)
{
	sum->samples += part.samples;
	sum->weight += part.weight;
	sum->squares += part.squares;
	sum->calls += part.calls;
}

static inline void cost_remove(struct cost *sum, struct cost part)
{
	/* Rounding must leave nothing of an empty sum. */
	if (sum->samples == part.samples)
		part = *sum;
	sum->samples -= part.samples;
	sum->weight -= part.weight;
	sum->squares -= part.squares;
	sum->calls -= part.calls;
}

static inline double percent_of(uint64_t part, uint64_t whole)
{
	return whole ? 100.0 * (double)part / (double)whole : 0;
}

#define WALL_ID (MAX_EVENT_ID + 1)

#define PEAK_EVENT "peak"
#define LEAK_EVENT "leak"

static inline bool name_is_of_heap(const char *name)
{
	return streq(name, ALLOC_EVENT) || streq(name, PEAK_EVENT) || streq(name, LEAK_EVENT);
}

/*
 * The reader's events for the heap. The last two take the ids of the format's `heap-kept` and
 * `heap-gone`, whose samples are no cost of anything. Theirs is set by profile_load(), and is that
 * of what the filter takes.
 */
enum heap_event {
	HEAP_EVENT_NONE,
	HEAP_EVENT_ALLOC,
	HEAP_EVENT_PEAK,
	HEAP_EVENT_LEAK,
	HEAP_EVENT_COUNT,
};

/* A marker's part in spans that the reader makes of two markers: see marks/pairs.h. */
struct marker_pairing {
	const char *name; /* of the spans; NULL if the marker is as it was recorded */
	enum marker_kind role;
	uint32_t span; /* the event that begins them */
	bool nests, is_asked_for;
};

struct trace_event {
	struct event_record record; /* its name is NULL if the id is not in use */
	struct cost cost;
	uint64_t ends[STACK_END_COUNT]; /* samples, by how their stacks end */
	uint64_t lost, throttles;
	enum thread_state state; /* the usual one of its samples */
	enum heap_event heap;

	struct marker_record marker; /* its format is NULL if the event is no marker */
	uint64_t marks;
	/* Markers of one name are many events. The first has the samples and losses of all. */
	uint32_t namesake;
	uint32_t span; /* the event whose spans it ends: a function's entry, or else its namesake */
	struct marker_pairing pairing;
};

static inline bool event_is_marker(const struct trace_event *event)
{
	return event->marker.format;
}

static inline bool event_is_wall(const struct trace_event *event)
{
	return event->record.id == WALL_ID;
}

/* Its weights are bytes, and the `squares` of a cost are the variance of its weight. */
static inline bool event_is_heap(const struct trace_event *event)
{
	return event->heap;
}

/* `peak` or `leak`: the blocks that were live at one moment, which `alloc` has counted already. */
static inline bool event_is_snapshot(const struct trace_event *event)
{
	return event->heap > HEAP_EVENT_ALLOC;
}

static inline enum heap_change sample_change(const struct sample *sample)
{
	uint64_t change = sample->attributes.values[ATTRIBUTE_CHANGE];

	return change < HEAP_CHANGE_COUNT ? change : HEAP_UNTOLD;
}

/* Whether weights are lengths of time that were measured, so that samples count for nothing. */
static inline bool event_has_intervals(const struct trace_event *event)
{
	return event->record.flags & EVENT_WAITING;
}

/* Whether the samples of `part` are among those of `event`. */
static inline bool event_includes(const struct trace_event *event, const struct trace_event *part)
{
	return event == part || (event_is_wall(event) && part->state);
}

/* By its name, or by a glob. */
bool event_is_called(const struct trace_event *event, const char *name);

struct trace_run {
	uint64_t start, end; /* 0 if that was not recorded */
	uint64_t status;
	struct cpu_time cpu;
	uint64_t pid;	     /* of the command that the recorder started, or 0 */
	uint64_t last_start; /* of its pieces */
	uint64_t ns;	     /* that the trace has of it */
	/* Only in a merged trace. */
	const char *host;
	uint64_t lacks_flags; /* those of an event that do not hold for this run */
};

struct binary {
	struct object_record record;
	VEC(struct symbol) symbols; /* those in the trace itself */
	struct indices sites;	    /* of the profile; empty if it is in no stack */
	struct resolution resolution;
	bool is_resolved, is_warned_of;
	struct dso *dso;
};

static inline bool binary_is_script(const struct binary *binary)
{
	return binary->record.flags & OBJECT_SCRIPT;
}

struct trace {
	struct input input;
	const struct listener *listener;
	struct excerpt excerpt; /* all of it, unless this has segments */
	bool is_partly_read;	/* so counts of samples, marks and losses are of a part */
	struct decoded decoded;
	struct pool strings;

	struct host_record host;
	struct command_record command;
	struct clock_record clock;
	const char *source;
	struct stream_record probe_stream;
	VEC(struct trace_event) events;
	struct trace_event wall;		/* the sum of those that have a state */
	uint32_t heap_events[HEAP_EVENT_COUNT]; /* their ids plus 1 */
	VEC(struct trace_run) runs;
	VEC(struct origin_record) origins; /* empty unless it was merged */
	struct strings hosts;		   /* of the origins, each once */
	bool has_broken_origin;
	VEC(struct caveat_record) caveats;
	VEC(struct binary *) binaries;
	struct code_regions regions;
	struct map binary_by_id, symbol_starts, marker_by_name;

	struct time_span span;
	VEC(uint64_t) chunk_starts; /* the first time in each chunk, or 0 */
	uint64_t lost_changes, overwritten, damaged;
	VEC(struct time_span) lost_spans; /* to damage */
	bool has_open_loss;		  /* the end of the last is not known */
	uint64_t repaired;	    /* places that were missing in the trace that it is a copy of */
	VEC(struct range) hit_gaps; /* times in which hits were lost: in order, and apart */
};

/* NULL if the heap was not recorded. */
static inline const struct trace_event *trace_heap_event(const struct trace *trace,
							 enum heap_event kind)
{
	return trace->heap_events[kind] ? &trace->events.at[trace->heap_events[kind] - 1] : NULL;
}

/* Its input is left to be opened. */
void trace_init(struct trace *trace, const struct listener *listener);
void trace_free(struct trace *trace);

/* Reads it from the start. An error begins with its name. */
bool trace_decode(const struct trace *trace, const struct visitor *visitor, struct decoded *decoded,
		  struct error *err);
/* Takes in all but the samples and marks, and then gives everything on to `next`. */
bool trace_load(struct trace *trace, const struct visitor *next, struct error *err);

/* One that was never defined is made up, as code that is unknown. NULL when out of memory. */
struct binary *trace_binary(struct trace *trace, uint64_t id);
/* With no name, the first that is sampled, or else the first marker. "wall" is one too. */
const struct trace_event *trace_find_event(const struct trace *trace, const char *name,
					   struct error *err);
uint64_t trace_event_cut(const struct trace_event *event);

/* Over all events. The stack of a mark is no sample. */
struct trace_totals {
	uint64_t samples, marks, lost, cut;
	uint64_t damaged; /* places, also in the traces that it was made from */
};

struct trace_totals trace_totals(const struct trace *trace);
/* The time for which the command ran, in all its runs. */
uint64_t trace_duration(const struct trace *trace);
bool trace_is_complete(const struct trace *trace);
/* The wall-clock time of a time on the trace's clock. */
int64_t trace_realtime(const struct trace *trace, uint64_t time);
