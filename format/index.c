#include "format/index.h"

#include "base/io.h"

#define BACK_SIZE 4

struct time_span index_encode(struct buffer *out, const struct segments *segments)
{
	AUTO(buffer_free) struct buffer entry = {};
	struct time_span whole = {};

	buffer_uint(out, segments->len);
	vec_each (segment, segments) {
		entry.len = 0;
		buffer_uint(&entry, segment->offset);
		buffer_uint(&entry, segment->span.first);
		buffer_uint(&entry, segment->span.last);
		buffer_nest(out, &entry);
		time_span_join(&whole, segment->span);
	}
	/* The file's last bytes lead back to this chunk's header. */
	buffer_little_endian(out, CHUNK_HEADER_SIZE + out->len + BACK_SIZE, BACK_SIZE);
	return whole;
}

static bool decode(struct cursor in, uint64_t end, struct segments *segments)
{
	uint64_t least = FILE_HEADER_SIZE;

	for (size_t count = cursor_count(&in); count; count--) {
		struct cursor entry = cursor_blob(&in);
		struct segment_entry segment = { .offset = cursor_uint(&entry) };

		segment.span.first = cursor_uint(&entry);
		segment.span.last = cursor_uint(&entry);
		if (entry.overran || segment.offset < least || segment.offset >= end ||
		    !vec_push(segments, segment))
			return false;
		least = segment.offset + CHUNK_HEADER_SIZE;
	}
	return !in.overran;
}

bool index_read(int fd, struct segments *segments)
{
	AUTO(buffer_free) struct buffer chunk = {};
	uint8_t tail[BACK_SIZE] = {};
	struct cursor in = cursor_over(tail, sizeof(tail));
	struct chunk_header header;
	struct stat status;
	uint64_t back;

	if (fstat(fd, &status) != 0 || status.st_size < FILE_HEADER_SIZE ||
	    !read_at(fd, tail, sizeof(tail), status.st_size - BACK_SIZE))
		return false;
	back = cursor_little_endian(&in, BACK_SIZE);
	if (back < CHUNK_HEADER_SIZE + BACK_SIZE || back > CHUNK_MAX_PAYLOAD ||
	    back > (uint64_t)status.st_size || !buffer_room(&chunk, back) ||
	    !read_at(fd, chunk.at, back, status.st_size - back) ||
	    !chunk_header_get(chunk.at, &header))
		return false;
	in = cursor_over(chunk.at + CHUNK_HEADER_SIZE, back - CHUNK_HEADER_SIZE);
	return header.type == CHUNK_INDEX && header.codec == CODEC_NONE &&
	       header.stored_size == in.left &&
	       chunk_checksum(in.at, in.left) == header.payload_checksum &&
	       decode(in, status.st_size - back, segments);
}
