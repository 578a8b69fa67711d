/* The payload of a marks chunk: hits of markers, in batches that are each one thread's. */
#pragma once

#include "format/chunk.h"
#include "format/mark_batch.h"
#include "format/record.h"

union mark_value {
	uint64_t integer; /* a signed one is extended */
	double real;
	long double wide;
	struct {
		const char *at; /* it does not end in a NUL */
		uint32_t len;
		bool is_cut, is_null;
	} text;
};

struct mark {
	uint64_t time;
	uint32_t event;
	const struct thread_record *thread;
	const char *types; /* one for each value */
	const union mark_value *values;
};

struct mark_encoder {
	struct buffer parts[4]; /* the sizes of the rest: heads of batches, times, values */
	struct time_span span;
	struct mark_batch batch;
};

/* Gives the batch to put a block of that size into; NULL when out of memory. */
struct mark_batch *marks_begin(struct mark_encoder *encoder, size_t block_size);
void marks_end(struct mark_encoder *encoder, const struct thread_record *thread);
/* Fills in the sizes, after which `parts` is the payload. */
void marks_seal(struct mark_encoder *encoder);
void marks_clear(struct mark_encoder *encoder);
void marks_free(struct mark_encoder *encoder);

struct mark_decoder {
	struct cursor heads, times, values;
	const struct strings *types; /* by event; NULL for one that is no marker */
	struct arena *arena;
	struct thread_record thread;
	uint64_t left, time; /* of the batch */
	uint64_t previous[BATCH_SLOTS];
	union mark_value fields[MARK_MAX_FIELDS];
};

bool marks_open(struct mark_decoder *decoder, struct cursor payload, const struct strings *types,
		struct arena *arena, struct error *err);

static inline bool marks_remain(const struct mark_decoder *decoder)
{
	return decoder->left || decoder->heads.left;
}

/* What it gives lasts until the next call. */
bool marks_decode(struct mark_decoder *decoder, struct mark *mark, struct error *err);
/* Whether a marker's types are ones that can be decoded. */
bool mark_types_are_valid(const char *types);
