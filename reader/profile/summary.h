/* Sums the hits of markers by name: counts, the durations of spans, and the range of counters. */
#pragma once

#include "reader/profile/spans.h"
#include "reader/trace/marks/fields.h"

#define SLOWEST_SPANS 10

/* Durations, counted in steps of under 1%, so that memory does not grow with their number. */
struct histogram {
	struct map counts; /* by step, for those that have any */
	uint64_t count, sum, least, most;
};

/* False when out of memory. */
bool histogram_add(struct histogram *histogram, uint64_t value);
/* The value that this fraction of all do not exceed, to within 0.4%. */
uint64_t histogram_quantile(const struct histogram *histogram, double fraction);
/* How many values have exactly `bits` bits: are from 2^(bits - 1) and below 2^bits. */
uint64_t histogram_octave(const struct histogram *histogram, unsigned bits);

static inline unsigned bit_length(uint64_t value)
{
	return value ? 64 - __builtin_clzll(value) : 0;
}

struct run_summary {
	uint64_t hits;
	uint64_t spans, span_ns;
	double span_squares;
};

struct slow_span {
	uint64_t ns;
	struct mark *begin, *end; /* each one block from malloc; only the end has its thread */
};

/* The hits that have one value in the field that is sorted by. */
struct value_summary {
	const char *value;
	uint64_t hits, spans, span_ns, longest;
};

struct marker_summary {
	const struct trace_event *event; /* set only once the trace is loaded */
	uint64_t hits;			 /* a span counts once, at its beginning */
	/* Only the runs that have hits, since a run's number may be large. */
	VEC(struct run_summary) runs;
	struct map run_places; /* by number, to the index plus 1 */

	struct histogram spans;
	uint64_t begins, stray_ends;
	bool was_paired;		  /* by the reader */
	VEC(struct slow_span) slowest;	  /* in order, and no more than SLOWEST_SPANS */
	VEC(struct value_summary) values; /* once settled, the most time or hits first */

	uint64_t readings, last_time; /* of a counter */
	int64_t least, most, last;
	double sum;
};

struct mark_summaries {
	VEC(struct marker_summary) by_event; /* only a name's first event has one */
	struct open_spans open;
	bool has_new_markers; /* that are yet to be paired */
	struct mark_fields fields;
	struct pool values;
	struct map value_places; /* by event and value, to the index plus 1 */
};

/* Each thread's hits must come in order. */
bool summaries_add(struct mark_summaries *summaries, struct trace *trace,
		   const struct filter *filter, const struct mark *mark, struct error *err);
/* Gives every name a summary, also one that had no hit. False when out of memory. */
bool summaries_settle(struct mark_summaries *summaries, struct trace *trace,
		      const struct filter *filter);
void summaries_free(struct mark_summaries *summaries);
/* Warns of probed calls that made no span. */
void summaries_tell_unpaired(const struct mark_summaries *summaries, const struct listener *to);
/* NULL if there is no such marker, and no such span. */
const struct marker_summary *summaries_find(const struct mark_summaries *summaries,
					    const char *name);

/* Beginnings with no end, and ends with no beginning. */
static inline uint64_t summary_unpaired(const struct marker_summary *summary)
{
	return summary->begins - summary->spans.count + summary->stray_ends;
}

static inline struct run_summary summary_of_run(const struct marker_summary *summary, size_t run)
{
	size_t place = summary ? map_get(&summary->run_places, run, 0) : 0;

	return place ? summary->runs.at[place - 1] : (struct run_summary){};
}
