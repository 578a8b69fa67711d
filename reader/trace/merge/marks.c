#include "reader/trace/merge/marks.h"

#include <math.h>

#define BATCH_SIZE (64 * KIB)
/* No time, id, or field apart from a string's text, takes more. */
#define FIELD_SIZE 32

static uint8_t *put_wide(uint8_t *to, long double value)
{
	int exponent = 0;
	long double fraction = isfinite(value) ? frexpl(fabsl(value), &exponent) : 0;

	to = batch_put_uint(to, (signbit(value) ? MARK_WIDE_NEGATIVE : 0) |
					(isinf(value) ? MARK_WIDE_INFINITE : 0) |
					(isnan(value) ? MARK_WIDE_NAN : 0));
	to = batch_put_uint(to, (uint32_t)exponent);
	for (size_t i = 0; i < 4; i++) {
		uint32_t word = (uint32_t)(fraction *= 0x1p32L);

		to = batch_put_uint(to, word);
		fraction -= word;
	}
	return to;
}

static uint8_t *put_value(uint8_t *to, char type, uint64_t *previous, const union mark_value *value)
{
	if (type == TYPE_DOUBLE) {
		for (unsigned i = 0; i < sizeof(double); i++)
			*to++ = value->integer >> (8 * i);
	} else if (type == TYPE_WIDE) {
		to = put_wide(to, value->wide);
	} else if (type == TYPE_STRING) {
		to = batch_put_uint(to, (uint64_t)value->text.len << 2 |
						(value->text.is_cut ? MARK_STRING_CUT >> 30 : 0) |
						(value->text.is_null ? MARK_STRING_NULL >> 30 : 0));
		if (value->text.len)
			to = mempcpy(to, value->text.at, value->text.len);
	} else {
		to = batch_put_sint(to, value->integer - *previous);
		*previous = value->integer;
	}
	return to;
}

static size_t most_size(const struct mark *mark)
{
	size_t size = FIELD_SIZE;

	for (size_t i = 0; mark->types[i]; i++)
		size += FIELD_SIZE + (mark->types[i] == TYPE_STRING ? mark->values[i].text.len : 0);
	return size;
}

static bool continues_batch(const struct mark_copier *copier, const struct mark *mark)
{
	return copier->encoder && mark->time >= copier->encoder->batch.last &&
	       thread_equal(&copier->thread, mark->thread);
}

void mark_copier_close(struct mark_copier *copier)
{
	if (copier->encoder)
		marks_end(copier->encoder, &copier->thread);
	copier->encoder = NULL;
}

bool mark_copier_put(struct mark_copier *copier, struct mark_encoder *encoder,
		     const struct mark *mark)
{
	struct mark_batch *batch = &encoder->batch;
	size_t size = most_size(mark);

	if (size > copier->room || !continues_batch(copier, mark)) {
		mark_copier_close(copier);
		if (!marks_begin(encoder, MAX(size, BATCH_SIZE)))
			return false;
		*copier = (struct mark_copier){ .encoder = encoder,
						.thread = *mark->thread,
						.room = MAX(size, BATCH_SIZE) };
		batch->first = batch->last = mark->time;
	}
	copier->room -= size;
	batch->count++;
	batch->times = batch_put_uint(batch->times, mark->time - batch->last);
	batch->last = mark->time;
	batch->values = batch_put_uint(batch->values, mark->event);
	for (size_t i = 0; mark->types[i]; i++)
		batch->values =
			put_value(batch->values, mark->types[i],
				  &batch->previous[batch_slot(mark->event, i)], &mark->values[i]);
	return true;
}
