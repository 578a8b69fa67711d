/* Holds copies of records until their time has come. Those of one time keep their order. */
#pragma once

#include "recorder/sources/import/decode.h"

struct queued {
	struct dated_record dated;
	uint64_t number;
	uint8_t bytes[];
};

struct queue {
	VEC(struct queued *) heap;
	uint64_t added;
};

/* False when out of memory. */
bool queue_add(struct queue *queue, const struct dated_record *dated);
/* The earliest, which the caller frees; NULL unless there is one no later than `time`. */
struct queued *queue_take(struct queue *queue, uint64_t time);
void queue_free(struct queue *queue);
