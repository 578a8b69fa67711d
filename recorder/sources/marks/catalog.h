/* The markers that programs have defined in the shared memory, each as an event of the trace. */
#pragma once

#include "recorder/core/sink.h"
#include "recorder/core/timeline.h"
#include "recorder/sources/event.h"

#define MARKER_STREAM 1

struct known_marker {
	bool is_read;
	bool is_usable;
	uint32_t event, actions;
	uint32_t at; /* of its definition */
	uint32_t lost_told;
	uint32_t refused; /* ends of spans that we dropped, and have not told of */
	enum marker_kind kind;
	uint32_t span; /* numbers the names of spans, from 1 */
	char types[MARK_MAX_FIELDS + 1];
};

struct mark_catalog {
	struct sink *sink;
	const struct listener *listener;
	const struct mark_memory *memory;
	const struct events *events; /* our own copy of the rules */
	uint32_t next_event;
	VEC(struct known_marker) markers; /* by id */
	size_t settled;			  /* all before this have been read */
	struct pool names;
	struct map spans;	/* by name */
	uint64_t matched_rules; /* a bit for each */
};

static inline bool marker_is_trigger(const struct known_marker *marker)
{
	return marker->actions & (MARK_STARTS | MARK_STOPS);
}

void catalog_free(struct mark_catalog *catalog);
/* Defines those that are new. */
bool catalog_update(struct mark_catalog *catalog, struct error *err);
/* So far, and of any marker that is no span's. */
bool catalog_lost_plain_hits(const struct mark_catalog *catalog);
bool catalog_tell_losses(struct mark_catalog *catalog, uint64_t time, struct error *err);

/* What a thread has open, by which to find the ends that would be paired wrongly. */
struct thread_spans {
	struct span_nesting *at; /* by a known_marker's `span` */
	size_t len, cap;
};

/* Has room for all the catalog's spans. NULL when out of memory. */
struct thread_spans *nesting_borrow(struct map *threads, const struct mark_catalog *catalog,
				    const struct mark_block *block);
/* Forgets the thread if it has nothing open. */
void nesting_return(struct map *threads, const struct mark_block *block);
void nesting_free(struct map *threads);

/* The thread has left out hits here. */
void nesting_break(struct thread_spans *spans, const struct mark_catalog *catalog,
		   bool has_triggers);

static inline bool nesting_admit(struct thread_spans *spans, const struct known_marker *marker)
{
	return !marker->span ||
	       span_nesting_admit(&spans->at[marker->span], marker->kind == MARKER_END);
}
