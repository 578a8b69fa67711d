#include "tests/unit/forge.h"

#include <sys/mman.h>

#include "base/io.h"

static void insist(bool holds, const char *otherwise)
{
	if (holds)
		return;
	fprintf(stderr, "cannot forge a trace: %s\n", otherwise);
	abort();
}

int forge_open(const void *bytes, size_t size)
{
	int fd = memfd_create("trace", MFD_CLOEXEC);

	insist(fd >= 0 && write_all(fd, bytes, size) && lseek(fd, 0, SEEK_SET) == 0,
	       "no file in memory");
	return fd;
}

struct forge forge_start(enum compression compression)
{
	struct forge forge = { .fd = forge_open(NULL, 0) };

	forge.writer = writer_new(forge.fd, compression);
	insist(forge.writer, "out of memory");
	return forge;
}

void forge_record(struct forge *forge, struct record record)
{
	struct error err;

	insist(writer_record(forge->writer, &record, &err), err.text);
}

void forge_sample(struct forge *forge, struct sample sample)
{
	struct error err;

	insist(writer_sample(forge->writer, &sample, &err), err.text);
}

void forge_symbol(struct forge *forge, struct symbol symbol)
{
	struct error err;

	insist(writer_symbol(forge->writer, &symbol, &err), err.text);
}

void forge_marker(struct forge *forge, const char *name, struct marker_record marker)
{
	forge_record(forge, (struct record){ .type = RECORD_EVENT,
					     .event = { .id = marker.event,
							.name = name,
							.unit = UNIT_COUNT,
							.period = 1,
							.flags = EVENT_MARKER } });
	forge_record(forge, (struct record){ .type = RECORD_MARKER, .marker = marker });
}

void forge_batch(struct forge *forge, struct thread_record thread, const struct forged_hit *hits,
		 size_t count)
{
	struct error err;
	struct mark_encoder *encoder = writer_marks(forge->writer, &err);
	struct mark_batch *batch = encoder ? marks_begin(encoder, MARK_BLOCK_SIZE) : NULL;

	insist(batch, "out of memory");
	for (const struct forged_hit *hit = hits; hit < hits + count; hit++)
		insist(batch_put(batch, hit->event, hit->types, hit->time,
				 cursor_over(hit->body, hit->size)),
		       "a hit does not fit its types");
	marks_end(encoder, &thread);
}

void forge_flush(struct forge *forge)
{
	struct error err;

	insist(writer_flush(forge->writer, &err), err.text);
}

struct buffer forge_finish(struct forge *forge)
{
	struct buffer trace = {};
	struct error err;

	insist(writer_finish(forge->writer, &err), err.text);
	trace.len = writer_size(forge->writer);
	trace.at = malloc(trace.cap = trace.len);
	insist(trace.at && read_at(forge->fd, trace.at, trace.len, 0), "it cannot be read back");
	writer_free(forge->writer);
	close_fd(&forge->fd);
	return trace;
}

void forge_chunk(struct buffer *trace, struct chunk_header header, const void *payload, size_t size)
{
	header.stored_size = header.size = size;
	header.payload_checksum = chunk_checksum(payload, size);
	chunk_header_put(trace, &header);
	buffer_bytes(trace, payload, size);
	insist(!trace->failed, "out of memory");
}

void forge_index(struct buffer *trace, uint32_t sequence)
{
	forge_chunk(trace, (struct chunk_header){ .type = CHUNK_INDEX, .sequence = sequence },
		    BYTES("\x01\x03\x10\0\0\x39\0\0\0"));
}

struct chunk_header forge_header(const struct buffer *trace, size_t offset)
{
	struct chunk_header header;

	insist(offset + CHUNK_HEADER_SIZE <= trace->len &&
		       chunk_header_get(trace->at + offset, &header),
	       "there is no such chunk");
	return header;
}

size_t forge_offset(const struct buffer *trace, size_t nth)
{
	size_t offset = FILE_HEADER_SIZE;

	for (; nth; nth--)
		offset += CHUNK_HEADER_SIZE + forge_header(trace, offset).stored_size;
	return offset;
}

void forge_rewrite(struct buffer *trace, size_t offset, struct chunk_header header)
{
	AUTO(buffer_free) struct buffer encoded = {};
	size_t start = offset + CHUNK_HEADER_SIZE;

	header.payload_checksum =
		chunk_checksum(trace->at + start, MIN(header.stored_size, trace->len - start));
	chunk_header_put(&encoded, &header);
	insist(!encoded.failed, "out of memory");
	memcpy(trace->at + offset, encoded.at, encoded.len);
}

void forge_versions(struct buffer *trace, unsigned written, unsigned needed)
{
	size_t len = trace->len;

	trace->len = 8;
	buffer_little_endian(trace, written, 2);
	buffer_little_endian(trace, needed, 2);
	buffer_little_endian(trace, chunk_checksum(trace->at, trace->len), 4);
	trace->len = len;
}

void forge_remove(struct buffer *trace, size_t start, size_t end)
{
	memmove(trace->at + start, trace->at + end, trace->len - end);
	trace->len -= end - start;
}
