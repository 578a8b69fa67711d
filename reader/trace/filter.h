/* Chooses samples by who took them and when. An empty list lets everything through. */
#pragma once

#include "base/range.h"
#include "format/chunk.h"
#include "format/sample.h"

struct number_list {
	struct range *at;
	size_t len, cap;
};

struct time_bound {
	bool is_set;
	bool has_unit;
	uint64_t ns;
};

/* What a thread did inside spans. reader/profile/chosen_spans.h applies it. */
struct span_filter {
	const char *name;  /* a glob, or NULL */
	char *begin, *end; /* if the name is BEGIN..END */
	bool has_least;
	uint64_t least;	   /* the time that they must be slower than */
	bool is_compared;  /* that time only tells the slow ones from the others */
	bool may_be_empty; /* it is no error if none is kept */
};

struct filter {
	struct number_list pids, tids, cpus;
	struct strings comms, hosts; /* globs */
	struct time_bound from, to;
	struct span_filter span;
	const char *field; /* refuses nothing, but tells samples apart: its name, or NULL */
};

/* Appends a list such as "1,4-7". */
bool number_list_parse(struct number_list *list, const char *text, struct error *err);
/* "FROM,TO", either of which may be empty. */
bool filter_parse_time(struct filter *filter, const char *text, struct error *err);
/* "NAME" or "BEGIN..END". It borrows the text. */
bool filter_parse_span(struct filter *filter, const char *text, struct error *err);
bool filter_parse_slower_than(struct filter *filter, const char *text, struct error *err);
/* Whether its parts go together. */
bool filter_check(const struct filter *filter, struct error *err);
void filter_free(struct filter *filter);

bool filter_is_set(const struct filter *filter);
/* If so, the trace is read more than once. */
bool filter_needs_spans(const struct filter *filter);
bool filter_takes_host(const struct filter *filter, const char *host);
bool filter_takes_thread(const struct filter *filter, const struct thread_record *thread);
/* `start` is the trace's. */
bool filter_takes_time(const struct filter *filter, uint64_t time, uint64_t start);
/* The times that it takes. */
struct range filter_times(const struct filter *filter, uint64_t start);
/* How much of the span is within its times; all time if it has none. */
uint64_t filter_duration(const struct filter *filter, struct time_span span);
bool filter_takes_cpu(const struct filter *filter, uint32_t cpu);
/* The part of an interval that is within its times, which may be empty. */
struct range filter_clip(const struct filter *filter, struct range interval, uint64_t start);
/* Whether the text is one of the patterns, or matches one as a glob. */
bool globs_match(const struct strings *patterns, const char *text);
