#include "recorder/sources/import/stream.h"

#include <zstd.h>

#include "base/io.h"

/* More than the largest record, and little enough to stay in the CPU's cache. */
#define BLOCK_SIZE (256 * KIB)

bool perf_record_take(struct fields *in, struct perf_record *record)
{
	struct fields rest = *in;
	uint16_t size;

	record->type = fields_u32(&rest);
	record->misc = fields_u16(&rest);
	size = fields_u16(&rest);
	if (size < sizeof(struct perf_event_header))
		return false;
	record->body = fields_take(&rest, size - sizeof(struct perf_event_header));
	if (rest.in.overran)
		return false;
	*in = rest;
	return true;
}

static size_t window_left(const struct stream_window *window)
{
	return window->bytes.len - window->used;
}

static bool window_take(struct stream_window *window, bool is_swapped, struct perf_record *record)
{
	struct fields in = { .is_swapped = is_swapped };

	if (!window_left(window))
		return false;
	in.in = cursor_over(window->bytes.at + window->used, window_left(window));
	if (!perf_record_take(&in, record))
		return false;
	window->used = window->bytes.len - in.in.left;
	return true;
}

/* Any record would be whole by now, so what is there is none. */
static bool window_is_stuck(const struct stream_window *window)
{
	return window_left(window) > UINT16_MAX;
}

static uint8_t *window_room(struct stream_window *window)
{
	vec_drop_front(&window->bytes, window->used);
	window->used = 0;
	return buffer_room(&window->bytes, BLOCK_SIZE);
}

static bool read_block(struct perf_stream *stream, struct error *err)
{
	size_t size = MIN(BLOCK_SIZE, stream->unread.end - stream->unread.start);
	uint8_t *room = window_room(&stream->plain);

	if (!room)
		return fail_memory(err);
	if (!read_at(stream->fd, room, size, stream->unread.start))
		return fail_errno(err, "cannot read");
	stream->plain.bytes.len += size;
	stream->unread.start += size;
	return true;
}

/* The payloads of all compressed records are one stream, and a record may span several. */
static bool unpack_block(struct perf_stream *stream, struct error *err)
{
	ZSTD_inBuffer in = { .src = stream->packed.at, .size = stream->packed.left };
	ZSTD_outBuffer out = { .dst = window_room(&stream->unpacked), .size = BLOCK_SIZE };

	stream->zstd = stream->zstd ?: ZSTD_createDCtx();
	if (!out.dst || !stream->zstd)
		return fail_memory(err);
	if (window_is_stuck(&stream->unpacked) ||
	    ZSTD_isError(ZSTD_decompressStream(stream->zstd, &out, &in))) {
		stream->flaw = "its compressed data is damaged";
		return true;
	}
	cursor_take(&stream->packed, in.pos);
	stream->unpacked.bytes.len += out.pos;
	stream->is_unpacking = stream->packed.left || out.pos == out.size;
	return true;
}

/* Two types are followed by data that their size does not count. */
static uint64_t appendix_size(struct perf_record record)
{
	uint64_t size;

	if (record.type == PERF_OWN_AUX_DATA)
		return fields_u64(&record.body);
	if (record.type != PERF_OWN_TRACING_DATA)
		return 0;
	size = fields_u32(&record.body);
	/* simpleperf has the data inside the record, where perf has at most a word of padding. */
	return record.body.in.left > sizeof(uint32_t) && record.body.in.left >= size ? 0 : size;
}

static void skip_appendix(struct perf_stream *stream, struct perf_record record)
{
	uint64_t size = appendix_size(record);
	size_t at_hand = MIN(size, window_left(&stream->plain));

	stream->plain.used += at_hand;
	if (size - at_hand > stream->unread.end - stream->unread.start)
		stream->flaw = "it ends inside a record";
	else
		stream->unread.start += size - at_hand;
}

static bool start_unpacking(struct perf_stream *stream, struct perf_record record)
{
	if (record.type == PERF_OWN_COMPRESSED2)
		record.body = fields_take(&record.body, fields_u64(&record.body));
	else if (record.type != PERF_OWN_COMPRESSED)
		return false;
	if (record.body.in.overran)
		stream->flaw = "its compressed data is damaged";
	stream->packed = record.body.in;
	stream->is_unpacking = true;
	return true;
}

bool perf_stream_next(struct perf_stream *stream, struct perf_record *record, struct error *err)
{
	while (!stream->flaw) {
		if (window_take(&stream->unpacked, stream->is_swapped, record))
			return true;
		if (stream->is_unpacking) {
			if (!unpack_block(stream, err))
				return false;
			continue;
		}
		stream->offset = stream->unread.start - window_left(&stream->plain);
		if (window_take(&stream->plain, stream->is_swapped, record)) {
			if (start_unpacking(stream, *record))
				continue;
			skip_appendix(stream, *record);
			return true;
		}
		if (window_is_stuck(&stream->plain))
			stream->flaw = "a record has an impossible size";
		else if (stream->unread.start == stream->unread.end)
			break;
		else if (!read_block(stream, err))
			return false;
	}
	if (!stream->flaw && (window_left(&stream->plain) || window_left(&stream->unpacked)))
		stream->flaw = "its last record is not whole";
	stream->has_ended = true;
	return true;
}

void perf_stream_free(struct perf_stream *stream)
{
	buffer_free(&stream->plain.bytes);
	buffer_free(&stream->unpacked.bytes);
	ZSTD_freeDCtx(stream->zstd);
}
