/*
 * How a trace tells of the heap. Three events follow the blocks that were sampled, each of which
 * has a number while it lives. A reader goes through their samples in order, and so knows what is
 * live at any moment.
 */
#pragma once

#include "format/record.h"

/* A block is made. The sample's weight is the bytes that it stands for, and its size its own. */
#define ALLOC_EVENT "alloc"
/* The same for one that was made earlier: before this file, or as a part of a larger mapping. */
#define KEPT_EVENT "heap-kept"
/* A block is live no more. The sample has no weight and no stack, and its thread is 0. */
#define GONE_EVENT "heap-gone"

/* The value of ATTRIBUTE_CHANGE. */
enum heap_change {
	HEAP_UNTOLD,
	HEAP_ALLOCATED,
	HEAP_KEPT,
	HEAP_FREED,	/* also by an exec */
	HEAP_LEFT,	/* its process has ended, and never freed it */
	HEAP_FORGOTTEN, /* whether it was freed cannot be known */
	HEAP_RESTATED,	/* of no one block: of its run, only those that are kept next are live */
	HEAP_BROKEN, /* of no one block: samples were lost here, so all of its run are forgotten */
	HEAP_CHANGE_COUNT,
};

/* Makes it the event of that change: HEAP_ALLOCATED, HEAP_KEPT, or HEAP_FREED for all the rest. */
static inline void event_set_heap(struct event_record *event, enum heap_change change)
{
	event->name = change == HEAP_ALLOCATED ? ALLOC_EVENT :
		      change == HEAP_KEPT      ? KEPT_EVENT :
						 GONE_EVENT;
	event->unit = UNIT_BYTES;
	event->flags |= EVENT_HEAP;
	attributes_put(&event->attributes, ATTRIBUTE_CHANGE, change);
	attributes_put(&event->attributes, ATTRIBUTE_BLOCK, 0);
	if (change < HEAP_FREED)
		attributes_put(&event->attributes, ATTRIBUTE_SIZE, 0);
}

/* What event_set_heap() was given, or HEAP_UNTOLD if it is no such event. */
static inline enum heap_change event_heap_change(const struct event_record *event)
{
	uint64_t change = event->attributes.values[ATTRIBUTE_CHANGE];

	return (event->flags & EVENT_HEAP) && event->unit == UNIT_BYTES && change <= HEAP_FREED ?
		       change :
		       HEAP_UNTOLD;
}
