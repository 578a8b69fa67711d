/* Pairs the ends of spans with their beginnings, for every view. */
#pragma once

#include "reader/trace/marks/pairs.h"

struct open_span {
	uint32_t name;	      /* an event */
	uint64_t start, call; /* the number of a probed call; else 0 */
	void *data;	      /* from malloc, or NULL */
	const char *label;    /* the caller's, and NULL at first */
	struct buffer room;   /* the caller's too, but it lasts from span to span */
	uint32_t depth;	      /* in its chain */
	bool is_of_pair;
	bool is_ended; /* once it is taken off: whether its own end did that */
	/* In the order of beginning. Once it is taken off, `later` tells if it crosses another. */
	struct open_span *earlier, *later;
	struct open_span *outer; /* the next that an end of the same thread may concern */
};

/* Zeroed, it is empty. Each thread's hits must come in order. */
struct open_spans {
	struct map chains; /* by thread and name, to the pointer to the innermost span */
	struct open_span *last, *spare;
	struct arena arena;
	/* The origin in which a span ended lately, which spares most searches. */
	uint64_t recent_run;
	struct range recent_piece;
};

/* With no end, it may have been left at once, as by an error or a longjmp. */
static inline bool open_span_is_instant(const struct open_span *span)
{
	return !span->is_ended && (span->call || span->is_of_pair);
}

/* Within a run. */
static inline uint64_t thread_number(const struct thread_record *thread)
{
	return thread->pid << 32 ^ thread->tid;
}

/* The event that a hit counts for. An end's is that of its beginning. */
uint32_t mark_name(const struct trace *trace, const struct mark *mark);

/*
 * Takes off the span that a beginning shows to have no end, which lasts until the next call; or
 * NULL. If that is not asked for first, open_spans_begin() drops it.
 */
const struct open_span *open_spans_abandon(struct open_spans *spans, const struct trace *trace,
					   const struct mark *mark);
/* Takes over `data`, also when it is out of memory and false. */
bool open_spans_begin(struct open_spans *spans, const struct trace *trace, const struct mark *mark,
		      void *data);
/*
 * Takes off a span that an end concerns, which lasts until the next call. Unless it `is_ended`, it
 * is a call that the end shows to have been left, or it crosses a loss: ask again. NULL if the end
 * has no beginning.
 */
const struct open_span *open_spans_end(struct open_spans *spans, const struct trace *trace,
				       const struct mark *mark);
/* When no more hits will come, takes off the span that began last. NULL if there is none. */
const struct open_span *open_spans_drain(struct open_spans *spans);
void open_spans_free(struct open_spans *spans);
