/*
 * The decoder's part in keeping a free that damage took from showing as a leak: it says that the
 * heap is broken there. Damage that nothing follows is only where the trace ends.
 */
#pragma once

#include "base/map.h"
#include "format/decoder.h"

/* All zero at first. */
struct heap_breaks {
	/* To give. It has attributes if there is a heap, and a time if a break is due. */
	struct sample sample;
	struct map runs; /* that have had threads since the last break */
};

/* Each definition that the decoder takes. False when out of memory. */
bool heap_breaks_define(struct heap_breaks *breaks, const struct record *record);
/* Samples were lost, from that time on. */
void heap_breaks_lose(struct heap_breaks *breaks, uint64_t time);
/* Before each chunk that is whole. */
bool heap_breaks_give(struct heap_breaks *breaks, const struct visitor *visitor, struct error *err);
void heap_breaks_free(struct heap_breaks *breaks);
