/* The markers that programs have defined in the shared memory, each as an event of the trace. */
#pragma once

#include "recorder/core/sink.h"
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

static inline bool marker_is_span(const struct known_marker *marker)
{
	return marker->span;
}

void catalog_free(struct mark_catalog *catalog);
/* The hits of a usable marker that programs have dropped. It wraps. */
uint32_t catalog_lost(const struct mark_catalog *catalog, const struct known_marker *marker);
/* Defines those that are new. */
bool catalog_update(struct mark_catalog *catalog, struct error *err);
bool catalog_tell_losses(struct mark_catalog *catalog, uint64_t time, struct error *err);
/* Warns of markers that found no room. */
void catalog_review(const struct mark_catalog *catalog);
