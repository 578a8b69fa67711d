/*
 * The bytes of a bundle's tar archive, expanded if they are compressed. libarchive's own filter
 * would read a hole to its end, as a row of empty blocks, and drop the last member if anything
 * follows it.
 */
#pragma once

#include <zstd.h>

#include "base/util.h"

#define ZSTD_HEAD "\x28\xb5\x2f\xfd"

struct tar_stream {
	int fd;
	ZSTD_DCtx *zstd; /* NULL if it is not compressed */
	ZSTD_inBuffer in;
	bool is_in_frame;
	uint8_t stored[64 * KIB], expanded[64 * KIB];
};

/* Reads from the start of the file. NULL when out of memory. */
struct tar_stream *tar_stream_new(int fd);
void tar_stream_free(struct tar_stream *stream);
/* Gives the next bytes and their number, which is 0 at the end and -1 at damage. */
ssize_t tar_stream_next(struct tar_stream *stream, const void **bytes);
