/*
 * The outer layer of a trace: the file header and the checksummed, compressed chunks that follow
 * it. spec/container.md is the definition.
 */
#pragma once

#include "base/buffer.h"
#include "base/cursor.h"
#include "base/error.h"

#define FORMAT_VERSION 1
/* A byte with the high bit and both kinds of line end, so that a transfer as text shows. */
#define FILE_MAGIC "\x89TRD\r\n\x1a\n"
#define FILE_MAGIC_SIZE 8
#define FILE_HEADER_SIZE 16
#define CHUNK_HEADER_SIZE 48
#define CHUNK_SYNC "\xf7trC"
#define CHUNK_SYNC_SIZE 4
/* The limit on a payload, both as stored and as expanded. */
#define CHUNK_MAX_PAYLOAD (64 * MIB)

/* So that what it costs to read a file is bound by its size. */
static inline bool chunk_may_expand(uint64_t stored_size, uint64_t size)
{
	return size <= 4 * KIB + 256 * stored_size;
}

enum chunk_type {
	CHUNK_METADATA = 1,
	CHUNK_TIMELINE = 2,
	CHUNK_SAMPLES = 3,
	CHUNK_SYMBOLS = 4,
	CHUNK_INDEX = 5,
	CHUNK_MARKS = 6,
	CHUNK_CHECKPOINT = 7, /* all that happened up to its time has been written */
};

enum chunk_flag {
	CHUNK_MUST_UNDERSTAND = 1,
	CHUNK_STARTS_SEGMENT = 2,
};

enum codec {
	CODEC_NONE = 0,
	CODEC_ZSTD = 1,
};

/* Both ends are included. Both are zero when nothing in it has a time. */
struct time_span {
	uint64_t first, last;
};

struct chunk_header {
	uint16_t type;
	uint8_t flags, codec;
	uint32_t sequence, segment;
	uint32_t stored_size, size;
	struct time_span span;
	uint32_t payload_checksum;
};

static inline void time_span_add(struct time_span *span, uint64_t time)
{
	if (!time)
		return;
	span->first = span->first ? MIN(span->first, time) : time;
	span->last = MAX(span->last, time);
}

static inline void time_span_join(struct time_span *span, struct time_span other)
{
	time_span_add(span, other.first);
	time_span_add(span, other.last);
}

uint32_t chunk_checksum(const void *data, size_t size);

void file_header_put(struct buffer *out);
/* Whether the FILE_HEADER_SIZE bytes have the right checksum. */
bool file_header_is_sealed(const uint8_t *bytes);
/* Checks the first bytes of a file. If they are not a trace's, the error says what they are. */
bool file_header_get(struct cursor in, unsigned *version, struct error *err);

void chunk_header_put(struct buffer *out, const struct chunk_header *header);
/* False unless the CHUNK_HEADER_SIZE bytes have the sync word and the right checksum. */
bool chunk_header_get(const uint8_t *bytes, struct chunk_header *header);
