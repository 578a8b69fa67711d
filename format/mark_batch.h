/*
 * Turns the records of a block of marker memory into a batch of a marks chunk. Both the recorder
 * and the marker library do so, so this allocates nothing; and it trusts nothing in the block.
 */
#pragma once

#include "base/cursor.h"
#include "format/mark_memory.h"

/* The types of fields. In memory, the first two take 4 bytes and the next three 8. */
#define TYPE_INT32 'i'
#define TYPE_UINT32 'I'
#define TYPE_INT64 'l'
#define TYPE_UINT64 'L'
#define TYPE_DOUBLE 'd'
#define TYPE_WIDE 'q'
#define TYPE_STRING 's'
#define ALL_TYPES "iIlLdqs"

/* The most that a block of `size` bytes can add to each column. */
#define BATCH_TIMES_ROOM(size) (2 * (size_t)(size))
#define BATCH_VALUES_ROOM(size) (3 * (size_t)(size))
#define BATCH_SLOTS 256

/* A record of a block, other than one that only sets the time. */
struct raw_mark {
	uint32_t id;
	uint64_t time;
	struct cursor body;
	bool follows_gap; /* the thread left out hits before it */
};

/* False at the end of the block, which has `overran` if it was malformed. */
static inline bool raw_mark_next(struct cursor *block, uint32_t *time_high, struct raw_mark *mark)
{
	for (unsigned times = 0; block->left; times++) {
		struct mark_head head;

		cursor_copy(block, &head, sizeof(head));
		mark->body = cursor_take(block, (uint64_t)head.words * 4 - sizeof(head));
		if (block->overran)
			break;
		if (head.id == MARK_ID_TIME) {
			*time_high = cursor_native_u32(&mark->body);
			continue;
		}
		mark->id = head.id;
		mark->follows_gap = times > 1;
		mark->time = (uint64_t)*time_high << 32 | head.time_low;
		return true;
	}
	return false;
}

/* Zeroed at the start of a batch, but for the two places to write at. */
struct mark_batch {
	uint8_t *times, *values;
	size_t count;
	uint64_t first, last;
	uint64_t previous[BATCH_SLOTS];
};

/* Where an integer's last value is kept. Fields that share a slot only compress less well. */
static inline size_t batch_slot(uint64_t event, size_t field)
{
	return (7 * event + field) % BATCH_SLOTS;
}

static inline uint8_t *batch_put_uint(uint8_t *to, uint64_t value)
{
	for (; value >= 0x80; value >>= 7)
		*to++ = value | 0x80;
	*to++ = value;
	return to;
}

static inline uint8_t *batch_put_sint(uint8_t *to, uint64_t value)
{
	return batch_put_uint(to, (value << 1) ^ -(value >> 63));
}

static inline uint8_t *batch_put_other(uint8_t *to, char type, struct cursor *in)
{
	if (type == TYPE_DOUBLE) {
		uint64_t bits = cursor_native_u64(in);

		for (unsigned i = 0; i < sizeof(bits); i++)
			*to++ = bits >> (8 * i);
	} else if (type == TYPE_WIDE) {
		for (unsigned i = 0; i < sizeof(struct mark_wide) / 4; i++)
			to = batch_put_uint(to, cursor_native_u32(in));
	} else {
		uint32_t head = cursor_native_u32(in), len = head & (MARK_STRING_CUT - 1);
		struct cursor text = cursor_take(in, len);

		cursor_take(in, -len % 4);
		to = batch_put_uint(to, (uint64_t)text.left << 2 | head >> 30);
		if (text.left)
			to = mempcpy(to, text.at, text.left);
	}
	return to;
}

/* False if the body does not fit the types. The batch is then of no use past its last hit. */
static inline bool batch_put(struct mark_batch *batch, uint32_t event, const char *types,
			     uint64_t time, struct cursor body)
{
	uint8_t *to = batch_put_uint(batch->values, event);

	for (size_t field = 0; types[field] && !body.overran; field++) {
		uint64_t *previous = &batch->previous[batch_slot(event, field)], value;

		if (types[field] == TYPE_INT32) {
			value = (int64_t)(int32_t)cursor_native_u32(&body);
		} else if (types[field] == TYPE_UINT32) {
			value = cursor_native_u32(&body);
		} else if (types[field] == TYPE_INT64 || types[field] == TYPE_UINT64) {
			value = cursor_native_u64(&body);
		} else {
			to = batch_put_other(to, types[field], &body);
			continue;
		}
		to = batch_put_sint(to, value - *previous);
		*previous = value;
	}
	if (body.overran || body.left)
		return false;
	if (!batch->count++)
		batch->first = batch->last = time;
	/* One thread's hits are in order, whatever a change of CPU did to its clock. */
	time = MAX(time, batch->last);
	batch->times = batch_put_uint(batch->times, time - batch->last);
	batch->last = time;
	batch->values = to;
	return true;
}
