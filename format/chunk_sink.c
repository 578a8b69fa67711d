#include "format/chunk_sink.h"

#include <zstd.h>

#include "base/io.h"

/* A smaller part would not repay the tables of a zstd block of its own. */
#define OWN_BLOCK_SIZE 192
#define BLOCK_OVERHEAD 32

void chunk_sink_init(struct chunk_sink *sink, int fd, int level)
{
	*sink = (struct chunk_sink){ .fd = fd, .level = level, .starts_segment = true };
}

static bool compress(struct chunk_sink *sink, const struct buffer *parts, size_t count, size_t size)
{
	size_t bound = ZSTD_compressBound(size) + count * BLOCK_OVERHEAD;
	ZSTD_outBuffer out = { .dst = buffer_room(&sink->stored, bound), .size = bound, .pos = 0 };

	if (!sink->zstd)
		sink->zstd = ZSTD_createCCtx();
	if (!sink->zstd || !out.dst)
		return false;
	ZSTD_CCtx_reset(sink->zstd, ZSTD_reset_session_only);
	ZSTD_CCtx_setParameter(sink->zstd, ZSTD_c_compressionLevel, sink->level);
	ZSTD_CCtx_setPledgedSrcSize(sink->zstd, size);
	for (size_t i = 0; i < count; i++) {
		ZSTD_inBuffer in = { .src = parts[i].at, .size = parts[i].len, .pos = 0 };
		ZSTD_EndDirective then = in.size >= OWN_BLOCK_SIZE ? ZSTD_e_flush : ZSTD_e_continue;

		if (i + 1 == count)
			then = ZSTD_e_end;
		if (ZSTD_isError(ZSTD_compressStream2(sink->zstd, &out, &in, then)))
			return false;
	}
	/* The bound leaves room for all, so a frame that is smaller than its input is whole. */
	if (out.pos >= size || !chunk_may_expand(out.pos, size))
		return false;
	sink->stored.len = out.pos;
	return true;
}

/* Fills `stored`, compressed if that is allowed and gains anything, and describes it. */
static bool store_payload(struct chunk_sink *sink, struct chunk_header *header,
			  const struct buffer *parts, size_t count, struct error *err)
{
	size_t size = 0;

	for (size_t i = 0; i < count; i++) {
		if (parts[i].failed)
			return fail_memory(err);
		size += parts[i].len;
	}
	if (size > CHUNK_MAX_PAYLOAD)
		return fail(err, "a chunk of %zu bytes is more than the format allows", size);
	sink->stored.len = 0;
	if (sink->level && header->type != CHUNK_INDEX && compress(sink, parts, count, size))
		header->codec = CODEC_ZSTD;
	else
		for (size_t i = 0; i < count; i++)
			buffer_bytes(&sink->stored, parts[i].at, parts[i].len);
	if (sink->stored.failed)
		return fail_memory(err);
	header->size = size;
	header->stored_size = sink->stored.len;
	header->payload_checksum = chunk_checksum(sink->stored.at, sink->stored.len);
	return true;
}

bool chunk_sink_put(struct chunk_sink *sink, enum chunk_type type, struct time_span span,
		    const struct buffer *parts, size_t count, struct error *err)
{
	struct chunk_header header = { .type = type, .sequence = sink->sequence++, .span = span };

	sink->out.len = 0;
	if (!sink->written)
		file_header_put(&sink->out);
	if (type != CHUNK_INDEX) {
		struct segment_entry opened = { .offset = sink->written + sink->out.len };

		if (sink->starts_segment && !vec_push(&sink->segments, opened))
			return fail_memory(err);
		header.flags = type == CHUNK_CHECKPOINT ? 0 : CHUNK_MUST_UNDERSTAND;
		header.flags |= sink->starts_segment ? CHUNK_STARTS_SEGMENT : 0;
		header.segment = sink->segments.len - 1;
		sink->starts_segment = false;
		time_span_join(&vec_last(&sink->segments)->span, span);
	}
	if (!store_payload(sink, &header, parts, count, err))
		return false;
	chunk_header_put(&sink->out, &header);
	buffer_bytes(&sink->out, sink->stored.at, sink->stored.len);
	if (sink->out.failed)
		return fail_memory(err);
	if (!write_all(sink->fd, sink->out.at, sink->out.len))
		return fail_errno(err, "cannot write the trace");
	sink->written += sink->out.len;
	return true;
}

bool chunk_sink_finish(struct chunk_sink *sink, struct error *err)
{
	AUTO(buffer_free) struct buffer index = {};
	struct time_span whole = index_encode(&index, &sink->segments);

	return chunk_sink_put(sink, CHUNK_INDEX, whole, &index, 1, err);
}

void chunk_sink_free(struct chunk_sink *sink)
{
	ZSTD_freeCCtx(sink->zstd);
	vec_free(&sink->segments);
	buffer_free(&sink->stored);
	buffer_free(&sink->out);
}
