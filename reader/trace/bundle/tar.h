/* libarchive, which is loaded when a bundle is met: it and its own libraries are slow to start. */
#pragma once

#include <archive.h>
#include <archive_entry.h>
#include <zstd.h>

#include "base/library.h"

/* clang-format off */
#define TAR_FUNCTIONS(each)                                                                        \
	each(archive_error_string) each(archive_errno) each(archive_free)                          \
	each(archive_entry_new) each(archive_entry_free) each(archive_entry_pathname)              \
	each(archive_entry_filetype) each(archive_entry_mtime) each(archive_entry_mtime_nsec)      \
	each(archive_entry_size) each(archive_entry_set_pathname) each(archive_entry_set_mode)     \
	each(archive_entry_set_size) each(archive_entry_set_mtime)                                 \
	each(archive_read_new) each(archive_read_support_format_tar) each(archive_read_open)       \
	each(archive_read_next_header) each(archive_read_data)                                     \
	each(archive_write_new) each(archive_write_add_filter_zstd)                                \
	each(archive_write_set_format_pax) each(archive_write_set_bytes_in_last_block)             \
	each(archive_write_open_fd) each(archive_write_header) each(archive_write_data)            \
	each(archive_write_close)
/* clang-format on */

struct tar {
	TAR_FUNCTIONS(LIBRARY_MEMBER)
	struct archive *archive;
};

bool tar_load(struct tar *tar, struct error *err);
void tar_free(struct tar *tar);
/* Sets the error to what libarchive last said, and is false. */
bool tar_fail(const struct tar *tar, struct error *err);

#define ZSTD_HEAD "\x28\xb5\x2f\xfd"

/*
 * The bytes of a bundle's tar archive, expanded if they are compressed. libarchive's own filter
 * would read a hole to its end, as a row of empty blocks, and drop the last member if anything
 * follows it.
 */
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
