#include "format/marks.h"

#include <math.h>

enum part {
	SIZES,
	HEADS,
	TIMES,
	VALUES,
};

struct mark_batch *marks_begin(struct mark_encoder *encoder, size_t block_size)
{
	encoder->batch = (struct mark_batch){
		.times = buffer_room(&encoder->parts[TIMES], BATCH_TIMES_ROOM(block_size)),
		.values = buffer_room(&encoder->parts[VALUES], BATCH_VALUES_ROOM(block_size)),
	};
	return encoder->batch.times && encoder->batch.values ? &encoder->batch : NULL;
}

void marks_end(struct mark_encoder *encoder, const struct thread_record *thread)
{
	const struct mark_batch *batch = &encoder->batch;
	struct buffer *heads = &encoder->parts[HEADS];

	if (!batch->count)
		return;
	buffer_uint(heads, batch->count);
	buffer_uint(heads, batch->first);
	buffer_uint(heads, thread->pid);
	buffer_uint(heads, thread->tid);
	buffer_uint(heads, thread->run);
	buffer_string(heads, thread->comm);
	encoder->parts[TIMES].len = batch->times - encoder->parts[TIMES].at;
	encoder->parts[VALUES].len = batch->values - encoder->parts[VALUES].at;
	time_span_join(&encoder->span,
		       (struct time_span){ .first = batch->first, .last = batch->last });
}

void marks_seal(struct mark_encoder *encoder)
{
	for (enum part part = HEADS; part <= VALUES; part++)
		buffer_uint(&encoder->parts[SIZES], encoder->parts[part].len);
}

void marks_clear(struct mark_encoder *encoder)
{
	for (enum part part = SIZES; part <= VALUES; part++)
		encoder->parts[part].len = 0;
	encoder->span = (struct time_span){};
}

void marks_free(struct mark_encoder *encoder)
{
	for (enum part part = SIZES; part <= VALUES; part++)
		buffer_free(&encoder->parts[part]);
}

bool mark_types_are_valid(const char *types)
{
	return strlen(types) <= MARK_MAX_FIELDS && !types[strspn(types, ALL_TYPES)];
}

bool marks_open(struct mark_decoder *decoder, struct cursor payload, const struct strings *types,
		struct arena *arena, struct error *err)
{
	uint64_t heads = cursor_uint(&payload), times = cursor_uint(&payload);
	uint64_t values = cursor_uint(&payload);

	*decoder = (struct mark_decoder){ .types = types, .arena = arena, .thread.command = "" };
	decoder->heads = cursor_take(&payload, heads);
	decoder->times = cursor_take(&payload, times);
	decoder->values = cursor_take(&payload, values);
	return !payload.overran || fail(err, "the columns do not fit the payload");
}

static bool start_batch(struct mark_decoder *decoder, struct error *err)
{
	struct cursor *in = &decoder->heads, comm;

	decoder->left = cursor_uint(in);
	decoder->time = cursor_uint(in);
	decoder->thread.pid = cursor_uint(in);
	decoder->thread.tid = cursor_uint(in);
	decoder->thread.run = cursor_uint(in);
	comm = cursor_blob(in);
	if (in->overran || !decoder->left || decoder->thread.run > MAX_RUN)
		return fail(err, "the head of a batch of marks is malformed");
	memset(decoder->previous, 0, sizeof(decoder->previous));
	decoder->thread.comm = arena_text(decoder->arena, (const char *)comm.at, comm.left);
	return decoder->thread.comm || fail_memory(err);
}

static long double decode_wide(struct cursor *in)
{
	uint64_t flags = cursor_uint(in);
	int32_t exponent = (int32_t)cursor_uint(in);
	long double value = 0, unit = 1;

	for (size_t i = 0; i < 4; i++)
		value += (uint32_t)cursor_uint(in) * (unit *= 0x1p-32L);
	value = flags & MARK_WIDE_NAN	   ? NAN :
		flags & MARK_WIDE_INFINITE ? INFINITY :
					     ldexpl(value, exponent);
	return flags & MARK_WIDE_NEGATIVE ? -value : value;
}

static void decode_value(struct cursor *in, char type, uint64_t *previous, union mark_value *value)
{
	if (type == TYPE_DOUBLE) {
		value->integer = cursor_little_endian(in, sizeof(double));
	} else if (type == TYPE_WIDE) {
		value->wide = decode_wide(in);
	} else if (type == TYPE_STRING) {
		uint64_t head = cursor_uint(in);
		struct cursor text = cursor_take(in, head >> 2);

		value->text.at = (const char *)text.at;
		value->text.len = text.left;
		value->text.is_cut = head & MARK_STRING_CUT >> 30;
		value->text.is_null = head & MARK_STRING_NULL >> 30;
	} else {
		value->integer = *previous += cursor_sint(in);
	}
}

bool marks_decode(struct mark_decoder *decoder, struct mark *mark, struct error *err)
{
	uint64_t event;

	if (!decoder->left && !start_batch(decoder, err))
		return false;
	decoder->left--;
	decoder->time += cursor_uint(&decoder->times);
	event = cursor_uint(&decoder->values);
	if (event >= decoder->types->len || !decoder->types->at[event])
		return fail(err, "a mark's marker is not defined");
	*mark = (struct mark){ .time = decoder->time,
			       .event = event,
			       .thread = &decoder->thread,
			       .types = decoder->types->at[event],
			       .values = decoder->fields };
	for (size_t i = 0; mark->types[i]; i++)
		decode_value(&decoder->values, mark->types[i],
			     &decoder->previous[batch_slot(event, i)], &decoder->fields[i]);
	return (!decoder->times.overran && !decoder->values.overran) ||
	       fail(err, "a column of marks is cut short");
}
