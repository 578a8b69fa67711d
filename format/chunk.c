#include "format/chunk.h"

#include <xxhash.h>

#define CHECKSUM_SIZE 4

static const struct {
	const char *magic, *what;
} foreign_files[] = {
	{ .magic = "PERFILE2", .what = "a perf.data file; tr import converts it" },
	{ .magic = "2ELIFREP", .what = "a perf.data file; tr import converts it" },
	{ .magic = "\x17\x08\x44tracing",
	  .what = "a trace-cmd file; read it with trace-cmd report" },
	{ .magic = "\177ELF", .what = "an ELF binary; to profile a program, use tr record" },
	{ .magic = "\x1f\x8b", .what = "compressed with gzip; unpack it first" },
	{ .magic = "\x28\xb5\x2f\xfd", .what = "compressed with zstd; unpack it first" },
	{ .magic = "\3757zXZ", .what = "compressed with xz; unpack it first" },
	{ .magic = "\x89TRD",
	  .what = "a trace whose first bytes were altered, perhaps by a transfer as text" },
};

uint32_t chunk_checksum(const void *data, size_t size)
{
	return (uint32_t)XXH64(data, size, 0);
}

/* Appends the checksum of everything from `start` on. */
static void seal(struct buffer *out, size_t start)
{
	if (!out->failed)
		buffer_little_endian(out, chunk_checksum(out->at + start, out->len - start),
				     CHECKSUM_SIZE);
}

static bool is_sealed(const uint8_t *bytes, size_t size)
{
	struct cursor tail = cursor_over(bytes + size - CHECKSUM_SIZE, CHECKSUM_SIZE);

	return cursor_little_endian(&tail, CHECKSUM_SIZE) ==
	       chunk_checksum(bytes, size - CHECKSUM_SIZE);
}

void file_header_put(struct buffer *out)
{
	size_t start = out->len;

	buffer_bytes(out, FILE_MAGIC, FILE_MAGIC_SIZE);
	buffer_little_endian(out, FORMAT_VERSION, 2); /* written as */
	buffer_little_endian(out, FORMAT_VERSION, 2); /* the oldest reader that can read it */
	seal(out, start);
}

bool file_header_is_sealed(const uint8_t *bytes)
{
	return is_sealed(bytes, FILE_HEADER_SIZE);
}

static const char *describe_foreign(struct cursor in)
{
	for (size_t i = 0; i < ARRAY_SIZE(foreign_files); i++) {
		size_t len = strlen(foreign_files[i].magic);

		if (in.left >= len && memcmp(in.at, foreign_files[i].magic, len) == 0)
			return foreign_files[i].what;
	}
	for (size_t i = 0; i < in.left; i++)
		if (in.at[i] < ' ' && (in.at[i] < '\t' || in.at[i] > '\r'))
			return "binary data of an unknown kind";
	return "text";
}

bool file_header_get(struct cursor in, unsigned *version, struct error *err)
{
	unsigned needed;

	if (!in.left)
		return fail(err, "the file is empty");
	if (memcmp(in.at, FILE_MAGIC, MIN(in.left, FILE_MAGIC_SIZE)) != 0)
		return fail(err, "not a tr trace: it is %s", describe_foreign(in));
	if (in.left < FILE_HEADER_SIZE)
		return fail(err, "the trace is cut short inside its header");
	if (!is_sealed(in.at, FILE_HEADER_SIZE))
		return fail(err, "the trace's header is damaged: checksum mismatch");
	cursor_take(&in, FILE_MAGIC_SIZE);
	*version = cursor_little_endian(&in, 2);
	needed = cursor_little_endian(&in, 2);
	if (needed > FORMAT_VERSION)
		return fail(err,
			    "the trace needs a reader of format version %u, and this is %u; "
			    "use a newer tr",
			    needed, FORMAT_VERSION);
	return true;
}

void chunk_header_put(struct buffer *out, const struct chunk_header *header)
{
	size_t start = out->len;

	buffer_bytes(out, CHUNK_SYNC, CHUNK_SYNC_SIZE);
	buffer_little_endian(out, header->type, 2);
	buffer_little_endian(out, header->flags, 1);
	buffer_little_endian(out, header->codec, 1);
	buffer_little_endian(out, header->sequence, 4);
	buffer_little_endian(out, header->segment, 4);
	buffer_little_endian(out, header->stored_size, 4);
	buffer_little_endian(out, header->size, 4);
	buffer_little_endian(out, header->span.first, 8);
	buffer_little_endian(out, header->span.last, 8);
	buffer_little_endian(out, header->payload_checksum, CHECKSUM_SIZE);
	seal(out, start);
}

bool chunk_header_get(const uint8_t *bytes, struct chunk_header *header)
{
	struct cursor in = cursor_over(bytes, CHUNK_HEADER_SIZE);

	if (memcmp(bytes, CHUNK_SYNC, CHUNK_SYNC_SIZE) != 0 || !is_sealed(bytes, CHUNK_HEADER_SIZE))
		return false;
	cursor_take(&in, CHUNK_SYNC_SIZE);
	header->type = cursor_little_endian(&in, 2);
	header->flags = cursor_u8(&in);
	header->codec = cursor_u8(&in);
	header->sequence = cursor_little_endian(&in, 4);
	header->segment = cursor_little_endian(&in, 4);
	header->stored_size = cursor_little_endian(&in, 4);
	header->size = cursor_little_endian(&in, 4);
	header->span.first = cursor_little_endian(&in, 8);
	header->span.last = cursor_little_endian(&in, 8);
	header->payload_checksum = cursor_little_endian(&in, CHECKSUM_SIZE);
	return true;
}
