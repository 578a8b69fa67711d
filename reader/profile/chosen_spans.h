/*
 * The times that each thread spent in the spans that the filter chooses, and the values of the
 * field that is sorted by. A span is known only at its end, so this takes a pass over the marks of
 * its own, before the trace is loaded. Memory follows the number of spans that are chosen.
 */
#pragma once

#include "base/io.h"
#include "reader/profile/profile.h"

/* For a comparison, the spans of each speed are dealt into groups, in the order of time. */
enum span_speed {
	SPAN_ORDINARY,
	SPAN_SLOW,
	SPAN_SPEEDS,
};

/* A thread's time in one span, but for that in the spans within it. */
struct span_piece {
	struct range range;
	const char *field;
};

struct span_pieces {
	struct span_piece *at;
	size_t len, cap;
};

struct span_thread {
	uint64_t run, tid;
	struct span_pieces pieces; /* in order, and apart */
	struct span_pieces hits;   /* that have a stack and the field; the end is their event */
};

struct chosen_spans {
	const struct profile *owner; /* the parts of a parallel load only borrow them */
	VEC(struct span_thread) threads;
	struct map thread_places; /* each plus 1 */
	struct pool strings;

	const char *name;     /* for people; NULL if the filter has only a field */
	uint64_t count, kept; /* of those that the rest of the filter takes */
	uint64_t unpaired, lost, longest;
	uint64_t ns; /* in those that are kept, with each moment of a thread once */

	uint64_t slower_than;
	uint64_t sound_least; /* of a comparison: a span may take so long only for being sampled */
	uint64_t counts[SPAN_SPEEDS], groups[SPAN_SPEEDS];
};

/* Sets profile->spans if the filter needs them. The input is open, and not yet read. */
bool profile_choose_spans(struct profile *profile, struct error *err);
void chosen_spans_free(struct chosen_spans *spans);

/* NULL unless the filter keeps only what is in spans. */
static inline const struct chosen_spans *profile_span_filter(const struct profile *profile)
{
	return profile->spans && profile->spans->name ? profile->spans : NULL;
}

/* "Only within 12 of 4,000 spans of db:query slower than 5.00 ms, which took 1.20 s" */
struct path say_chosen_spans(const struct profile *profile);

/* Warns of what is missing from the spans. */
void chosen_spans_tell_gaps(const struct profile *profile, const struct listener *to);
void chosen_spans_write_json(const struct profile *profile, struct json *json);

/* In a comparison: the group that its field stands for, if that is of spans of that speed. */
bool chosen_spans_group(const struct context *context, enum span_speed speed, uint32_t *group);

/* Whether a hit of that event is in a span. */
bool chosen_spans_hold(const struct chosen_spans *spans, const struct thread_record *thread,
		       uint64_t time, const struct trace_event *event);
/* The value of the field for a sample, or NULL. */
const char *chosen_spans_field(const struct chosen_spans *spans, const struct sample *sample,
			       const struct trace_event *event);

typedef bool sample_taker(void *context, const struct sample *sample, struct error *err);

/*
 * Cuts a wait where spans begin and end, and gives each part as a sample of its own, which ends at
 * its time. Any other sample, and a short wait, is given as it is.
 */
bool profile_split_sample(const struct profile *profile, const struct sample *sample,
			  sample_taker *take, void *context, struct error *err);
