/*
 * Takes chunks from a descriptor, one at a time, so a pipe will do. It checks
 * and expands each, and after damage it finds the next whole one.
 */
#pragma once

#include "base/range.h"
#include "format/chunk.h"

/* The part of a file that is to be read. The headers of skipped chunks still are. */
struct excerpt {
	struct range bytes;	/* from the start of a segment; an end of 0 is that of the file */
	uint32_t skipped_types; /* a bit for each */
	const bool *unwanted;	/* by segment: its samples and marks are skipped */
	size_t segments;
};

static inline bool excerpt_lacks(const struct excerpt *excerpt, uint32_t segment)
{
	return segment < excerpt->segments && excerpt->unwanted[segment];
}

struct chunk_source {
	int fd;
	const struct excerpt *excerpt; /* or NULL */
	unsigned version;
	struct buffer window; /* read, from `consumed` on not yet used */
	size_t consumed;
	uint64_t offset; /* in the file, of the first byte not yet used */
	bool ended;
	struct buffer expanded;
	struct ZSTD_DCtx_s *zstd;
};

struct chunk {
	uint64_t offset;
	bool has_header; /* also a damaged chunk may have one that can be trusted */
	bool is_skipped;
	struct chunk_header header;
	struct cursor payload; /* valid until the next chunk is taken */
};

enum chunk_outcome {
	CHUNK_READ,
	CHUNK_DAMAGED, /* the error says how; reading may go on */
	CHUNK_END,     /* of the input, between two chunks or inside one */
	CHUNK_FAILED,
};

/* Reads the file header, which `head` may begin. The source must be freed whatever the result. */
bool chunk_source_open(struct chunk_source *source, struct cursor head, int fd, struct error *err);
/* The same for a part of a file. It leaves the descriptor's position alone, so others may share it.
 */
bool chunk_source_open_excerpt(struct chunk_source *source, int fd, const struct excerpt *excerpt,
			       struct error *err);
enum chunk_outcome chunk_source_next(struct chunk_source *source, struct chunk *chunk,
				     struct error *err);
/* Passes over all that is left, after which `offset` is the size of the input. */
bool chunk_source_drain(struct chunk_source *source, struct error *err);
void chunk_source_free(struct chunk_source *source);
