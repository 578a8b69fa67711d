/*
 * A reader pairs the end of a span with the thread's innermost open beginning of that name. Where
 * hits were left out, that may be another span's. This follows what is open, to find such ends.
 */
#pragma once

#include "base/map.h"
#include "recorder/sources/marks/catalog.h"

struct open_name {
	uint32_t depth;	 /* of the beginnings that no gap has followed */
	bool has_doubts; /* there are others below those */
};

/* False for an end that would be paired with a beginning from before a gap. */
static inline bool open_name_admit(struct open_name *name, bool is_end)
{
	if (is_end && !name->depth)
		return !name->has_doubts;
	name->depth += is_end ? -1 : 1;
	return true;
}

/* Hits of that name may be missing here. */
static inline void open_name_break(struct open_name *name)
{
	name->has_doubts |= name->depth > 0;
	name->depth = 0;
}

struct thread_spans {
	struct open_name *at; /* by a known_marker's `span` */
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
	       open_name_admit(&spans->at[marker->span], marker->kind == MARKER_END);
}
