/* Follows the spans that each thread has open, to find the ends that would be paired wrongly. */
#pragma once

#include "recorder/core/timeline.h"
#include "recorder/sources/marks/catalog.h"

struct thread_spans {
	struct span_nesting *at; /* by a known_marker's `span` */
	size_t len, cap;
};

struct nesting {
	struct map threads;
};

/* Has room for all the catalog's spans. NULL when out of memory. */
struct thread_spans *nesting_borrow(struct nesting *nesting, const struct mark_catalog *catalog,
				    const struct mark_block *block);
/* Forgets the thread if it has nothing open. */
void nesting_return(struct nesting *nesting, const struct mark_block *block);
void nesting_free(struct nesting *nesting);

/* The thread has left out hits here. */
void nesting_break(struct thread_spans *spans, const struct mark_catalog *catalog,
		   bool has_triggers);

static inline bool nesting_admit(struct thread_spans *spans, const struct known_marker *marker)
{
	return !marker_is_span(marker) ||
	       span_nesting_admit(&spans->at[marker->span], marker->kind == MARKER_END);
}
