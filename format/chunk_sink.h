/* Appends chunks to a descriptor: numbers them, compresses them, and closes with the index. */
#pragma once

#include "format/index.h"

struct chunk_sink {
	int fd;
	int level; /* zstd's; 0 stores chunks as they are */
	uint64_t written;
	uint32_t sequence;
	bool starts_segment; /* set it, and the next chunk opens a new segment */
	struct segments segments;
	struct ZSTD_CCtx_s *zstd;
	struct buffer stored, out;
};

void chunk_sink_init(struct chunk_sink *sink, int fd, int level);
/*
 * Writes one chunk whose payload is the parts in turn. A large part gets entropy tables of its own,
 * so data of different kinds belongs in different parts.
 */
bool chunk_sink_put(struct chunk_sink *sink, enum chunk_type type, struct time_span span,
		    const struct buffer *parts, size_t count, struct error *err);
bool chunk_sink_finish(struct chunk_sink *sink, struct error *err);
void chunk_sink_free(struct chunk_sink *sink);
