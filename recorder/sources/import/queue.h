/* Holds copies of records until their time has come. Those of one time keep their order. */
#pragma once

#include "recorder/sources/import/decode.h"

struct queued_record {
	struct timed_record timed;
	uint64_t number;
	uint8_t bytes[];
};

struct record_queue {
	VEC(struct queued_record *) heap;
	uint64_t added;
};

/* False when out of memory. */
bool record_queue_add(struct record_queue *queue, const struct timed_record *timed);
/* The earliest, which the caller frees; NULL unless there is one no later than `time`. */
struct queued_record *record_queue_take(struct record_queue *queue, uint64_t time);
void record_queue_free(struct record_queue *queue);
