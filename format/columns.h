/*
 * The payload of a samples chunk: a column of varints for each property, each value written against
 * what the segment so far predicts. The encoder and the decoder stand side by side in columns.c.
 */
#pragma once

#include "format/callees.h"
#include "format/chunk.h"

enum column {
	COLUMN_EVENT,
	COLUMN_THREAD,
	COLUMN_CPU,
	COLUMN_WEIGHT,
	COLUMN_END,
	COLUMN_TIME_LOW,
	COLUMN_TIME_HIGH,
	COLUMN_POPS,
	COLUMN_PUSHES,
	COLUMN_RANK,
	COLUMN_LEAF_RANK,
	COLUMN_OBJECT,
	COLUMN_OFFSET_LOW,
	COLUMN_OFFSET_HIGH,
	COLUMN_ATTRIBUTES, /* one for each kind; only those before them must be there */
	COLUMN_COUNT = COLUMN_ATTRIBUTES + ATTRIBUTE_COUNT,
};

/* A thread of the segment, with its latest sample. */
struct thread_track {
	struct thread_record thread;
	uint64_t time;
	VEC(struct frame) frames;
	struct indices numbers; /* of the frames, in the model */
};

struct event_hint {
	bool defined;
	uint64_t weight, interval;
	struct attributes attributes;
};

/* What writer and reader both know at a given point of a segment. */
struct predictor {
	VEC(struct event_hint) events;
	VEC(struct thread_track) tracks;
	struct callees callees;
	uint64_t time;
	struct arena names;
};

/* Forgets everything, for a new segment. These three are false when out of memory. */
bool predictor_reset(struct predictor *predictor);
bool predictor_add_event(struct predictor *predictor, const struct event_record *event);
/* The thread's id must be the number of tracks so far. */
bool predictor_add_thread(struct predictor *predictor, const struct thread_record *thread);
void predictor_free(struct predictor *predictor);
/* Whether the event is known already, and this definition would change what is predicted of it. */
bool predictor_contradicts(const struct predictor *predictor, const struct event_record *event);

struct column_encoder {
	struct buffer parts[1 + COLUMN_COUNT]; /* a head, then the columns */
	size_t count;
	struct time_span span;
};

/* `track` stands in for sample->thread. False when out of memory. */
bool columns_encode(struct column_encoder *encoder, struct predictor *predictor, uint32_t track,
		    const struct sample *sample);
/* Fills in the head, and says how many of `parts` are the payload. */
size_t columns_seal(struct column_encoder *encoder);
void columns_clear(struct column_encoder *encoder);
void columns_free(struct column_encoder *encoder);

struct column_decoder {
	struct cursor columns[COLUMN_COUNT];
	size_t left;
	unsigned varying; /* a bit for each attribute whose column is not empty */
};

bool columns_open(struct column_decoder *decoder, struct cursor payload, struct error *err);
/* Takes the next of the samples `left`. It points into the predictor until the one after. */
bool columns_decode(struct column_decoder *decoder, struct predictor *predictor,
		    struct sample *sample, struct error *err);
