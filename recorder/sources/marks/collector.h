/*
 * Takes hits out of marker memory and gives them to a pipeline. Programs can write anything there,
 * at any time: each word is read once, into our own memory, and checked before it is used.
 */
#pragma once

#include "recorder/core/pipeline.h"
#include "recorder/sources/marks/catalog.h"

struct mark_collector;

struct mark_supply {
	struct mark_memory *memory;
	size_t block_count;
	uint32_t flags;
	const struct events *events;
	uint32_t first_event; /* the id that the first marker gets */
	/* A program cannot see that in time, so it writes every hit, and they are judged here. */
	bool is_switched_by_probes;
};

/* A flight recorder's memory is only read. NULL when out of memory. */
struct mark_collector *collector_new(const struct mark_supply *supply, struct pipeline *pipeline,
				     const struct listener *listener);
void collector_free(struct mark_collector *collector);

bool collector_start_run(struct mark_collector *collector, struct error *err);
/* Takes what is there, or a few milliseconds' worth of it. */
bool collector_drain(struct mark_collector *collector, struct error *err);
/* How long it may be left before the next drain; 0 if it is behind. */
int collector_patience_ms(const struct mark_collector *collector);
/* Takes all that is there, and tells of all losses. */
bool collector_conclude(struct mark_collector *collector, struct error *err);
const struct mark_catalog *collector_catalog(const struct mark_collector *collector);
