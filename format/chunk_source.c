#include "format/chunk_source.h"

#include <errno.h>
#include <zstd.h>

#include "base/io.h"

#define READ_SIZE (128 * KIB)

static size_t available(const struct chunk_source *source)
{
	return source->window.len - source->consumed;
}

static const uint8_t *next_byte(const struct chunk_source *source)
{
	return source->window.at + source->consumed;
}

static void consume(struct chunk_source *source, size_t size)
{
	source->consumed += size;
	source->offset += size;
}

/* In an excerpt, what follows the next header may be unwanted. */
static ssize_t read_more(const struct chunk_source *source, uint8_t *to, size_t needed)
{
	uint64_t at = source->offset + available(source), end;

	if (!source->excerpt)
		return read(source->fd, to, READ_SIZE);
	end = MAX(source->excerpt->bytes.end ?: UINT64_MAX, at);
	return pread(source->fd, to, MIN(MIN(needed + CHUNK_HEADER_SIZE, READ_SIZE), end - at),
		     (off_t)at);
}

/* Reads until `size` bytes are available or the input ends. */
static bool fill(struct chunk_source *source, size_t size, struct error *err)
{
	while (available(source) < size && !source->ended) {
		uint8_t *to;
		ssize_t got;

		vec_drop_front(&source->window, source->consumed);
		source->consumed = 0;
		to = buffer_room(&source->window, READ_SIZE);
		if (!to)
			return fail_memory(err);
		got = TEMP_FAILURE_RETRY(read_more(source, to, size - available(source)));
		if (got < 0)
			return fail_errno(err, "cannot read");
		source->window.len += got;
		source->ended = got == 0;
	}
	return true;
}

static void skip(struct chunk_source *source, uint64_t size)
{
	source->consumed += MIN(size, available(source));
	source->offset += size;
}

static bool read_header(struct chunk_source *source, struct error *err)
{
	if (!fill(source, FILE_HEADER_SIZE, err) ||
	    !file_header_get(cursor_over(next_byte(source), available(source)), &source->version,
			     err))
		return false;
	consume(source, FILE_HEADER_SIZE);
	return true;
}

bool chunk_source_open(struct chunk_source *source, struct cursor head, int fd, struct error *err)
{
	*source = (struct chunk_source){ .fd = fd };
	buffer_bytes(&source->window, head.at, head.left);
	return read_header(source, err);
}

bool chunk_source_open_excerpt(struct chunk_source *source, int fd, const struct excerpt *excerpt,
			       struct error *err)
{
	*source = (struct chunk_source){ .fd = fd, .excerpt = excerpt };
	if (!read_header(source, err))
		return false;
	skip(source, excerpt->bytes.start - MIN(excerpt->bytes.start, FILE_HEADER_SIZE));
	return true;
}

static bool is_skipped(const struct excerpt *excerpt, const struct chunk_header *header)
{
	bool has_events = header->type == CHUNK_SAMPLES || header->type == CHUNK_MARKS;

	return excerpt && header->type < 32 &&
	       ((excerpt->skipped_types >> header->type & 1) ||
		(has_events && excerpt_lacks(excerpt, header->segment)));
}

/* Passes over all that has been read, and over a hole that follows: that may be of any size. */
static void consume_all(struct chunk_source *source)
{
	uint64_t end;

	consume(source, available(source));
	if (!source->excerpt) {
		source->offset += file_skip_hole(source->fd);
		return;
	}
	end = MAX(source->excerpt->bytes.end ?: UINT64_MAX, source->offset);
	source->offset += MIN(file_hole_at(source->fd, source->offset), end - source->offset);
}

/* Moves on to the next valid chunk header, or to the end of the input. */
static bool resynchronize(struct chunk_source *source, struct error *err)
{
	struct chunk_header header;

	do {
		const uint8_t *sync =
			memchr(next_byte(source) + 1, *CHUNK_SYNC, available(source) - 1);

		if (sync)
			consume(source, sync - next_byte(source));
		else
			consume_all(source);
		if (!fill(source, CHUNK_HEADER_SIZE, err))
			return false;
		if (available(source) < CHUNK_HEADER_SIZE) {
			consume(source, available(source));
			break;
		}
	} while (!chunk_header_get(next_byte(source), &header));
	return true;
}

static enum chunk_outcome expand(struct chunk_source *source, struct chunk *chunk,
				 struct error *err)
{
	size_t size = chunk->header.size;

	if (chunk->header.codec == CODEC_ZSTD && !chunk_may_expand(chunk->payload.left, size)) {
		error_set(err, "the payload is over the limit of expanding 256 times");
		return CHUNK_DAMAGED;
	}
	if (chunk->header.codec == CODEC_ZSTD) {
		uint8_t *to = buffer_room(&source->expanded, size);

		if (!source->zstd)
			source->zstd = ZSTD_createDCtx();
		if (!to || !source->zstd) {
			error_set_memory(err);
			return CHUNK_FAILED;
		}
		chunk->payload = cursor_over(to, ZSTD_decompressDCtx(source->zstd, to, size,
								     chunk->payload.at,
								     chunk->payload.left));
	} else if (chunk->header.codec != CODEC_NONE) {
		return CHUNK_READ; /* what an unknown codec means is the caller's to decide */
	}
	if (chunk->payload.left == size)
		return CHUNK_READ;
	error_set(err, "the payload does not expand to its stated size");
	return CHUNK_DAMAGED;
}

/*
 * Only the header is passed over at first: if bytes have gone from the middle of the file, the
 * next chunk starts before the stated end of this one.
 */
static enum chunk_outcome skip_damage(struct chunk_source *source, const char *cause,
				      struct error *err)
{
	if (!resynchronize(source, err))
		return CHUNK_FAILED;
	error_set(err, "%s", cause);
	return CHUNK_DAMAGED;
}

enum chunk_outcome chunk_source_next(struct chunk_source *source, struct chunk *chunk,
				     struct error *err)
{
	const struct chunk_header *header = &chunk->header;
	size_t whole;

	*chunk = (struct chunk){ .offset = source->offset };
	if (!fill(source, CHUNK_HEADER_SIZE, err))
		return CHUNK_FAILED;
	if (available(source) < CHUNK_HEADER_SIZE)
		return CHUNK_END;
	chunk->has_header = chunk_header_get(next_byte(source), &chunk->header);
	if (!chunk->has_header)
		return skip_damage(source, "no valid chunk header", err);
	if (header->stored_size > CHUNK_MAX_PAYLOAD || header->size > CHUNK_MAX_PAYLOAD)
		return skip_damage(source, "the payload is over the limit of 64 MiB", err);
	whole = CHUNK_HEADER_SIZE + header->stored_size;
	chunk->is_skipped = is_skipped(source->excerpt, header);
	if (chunk->is_skipped) {
		skip(source, whole);
		return CHUNK_READ;
	}
	if (!fill(source, whole, err))
		return CHUNK_FAILED;
	if (available(source) < whole) {
		enum chunk_outcome outcome = skip_damage(source, "the payload is cut short", err);

		return outcome == CHUNK_DAMAGED && !available(source) ? CHUNK_END : outcome;
	}
	chunk->payload = cursor_over(next_byte(source) + CHUNK_HEADER_SIZE, header->stored_size);
	if (chunk_checksum(chunk->payload.at, chunk->payload.left) != header->payload_checksum)
		return skip_damage(source, "checksum mismatch", err);
	consume(source, whole);
	return expand(source, chunk, err);
}

bool chunk_source_drain(struct chunk_source *source, struct error *err)
{
	do {
		consume_all(source);
		if (!fill(source, 1, err))
			return false;
	} while (available(source));
	return true;
}

void chunk_source_free(struct chunk_source *source)
{
	ZSTD_freeDCtx(source->zstd);
	buffer_free(&source->window);
	buffer_free(&source->expanded);
}
