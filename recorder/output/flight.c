#include "recorder/output/flight.h"

#include <sys/mman.h>

#include "format/chunk_sink.h"
#include "format/chunk_source.h"

/* What is kept is longer than was asked for by at most one piece. */
#define PIECES 16
#define SHORTEST_PIECE_NS (200 * NS_PER_MS)

int flight_add_piece(struct flight *flight, uint64_t now, struct record_totals totals,
		     struct error *err)
{
	struct flight_piece piece = { .fd = memfd_create("tr-flight", MFD_CLOEXEC),
				      .start = now,
				      .before = totals };

	if (piece.fd >= 0 && vec_push(&flight->pieces, piece))
		return piece.fd;
	error_set_errno(err, "cannot keep the recording in memory");
	close_fd(&piece.fd);
	return -1;
}

bool flight_tend(struct flight *flight, struct sink *sink, uint64_t now, bool now_or_never,
		 struct error *err)
{
	uint64_t age = now - vec_last(&flight->pieces)->start;
	int fd;

	if (!now_or_never && age < MAX(flight->length_ns / PIECES, SHORTEST_PIECE_NS))
		return true;
	fd = flight_add_piece(flight, now, sink->totals, err);
	/* Unless the pieces are needed now, hashes and names that are not ready come in the next.
	 */
	if (fd < 0 || !sink_finish(sink, now_or_never, err) || !sink_restart(sink, fd, err) ||
	    !writer_flush(sink->writer, err))
		return false;
	while (now - flight->pieces.at[1].start >= flight->length_ns) {
		close(flight->pieces.at->fd);
		vec_drop_front(&flight->pieces, 1);
		flight->has_forgotten = true;
	}
	return true;
}

static bool put_record(struct chunk_sink *sink, struct record record, struct error *err)
{
	AUTO(buffer_free) struct buffer payload = {};

	record_encode(&payload, &record);
	return chunk_sink_put(sink, CHUNK_TIMELINE,
			      (struct time_span){ .first = record.time, .last = record.time },
			      &payload, 1, err);
}

/* With `start`, a run begins there, as soon as the first chunk has opened a segment. */
static bool copy_piece(struct chunk_sink *sink, int fd, uint64_t start, struct error *err)
{
	AUTO(chunk_source_free) struct chunk_source source;
	enum chunk_outcome outcome;
	struct chunk chunk;

	lseek(fd, 0, SEEK_SET);
	if (!chunk_source_open(&source, cursor_over(NULL, 0), fd, err))
		return false;
	while ((outcome = chunk_source_next(&source, &chunk, err)) == CHUNK_READ) {
		struct buffer payload = { .at = (uint8_t *)chunk.payload.at,
					  .len = chunk.payload.left };

		if (chunk.header.type == CHUNK_INDEX)
			continue;
		sink->starts_segment = chunk.header.flags & CHUNK_STARTS_SEGMENT;
		if (!chunk_sink_put(sink, chunk.header.type, chunk.header.span, &payload, 1, err) ||
		    (start &&
		     !put_record(sink, (struct record){ .type = RECORD_RUN_START, .time = start },
				 err)))
			return false;
		start = 0;
	}
	return outcome == CHUNK_END;
}

bool flight_write(const struct flight *flight, int fd, uint64_t now, struct record_totals *totals,
		  struct error *err)
{
	const struct flight_piece *first = flight->pieces.at;
	AUTO(chunk_sink_free) struct chunk_sink sink;

	chunk_sink_init(&sink, fd, COMPRESS_QUICK);
	for (size_t i = 0; i < flight->pieces.len - !!now; i++)
		if (!copy_piece(&sink, first[i].fd, !i && flight->has_forgotten ? first->start : 0,
				err))
			return false;
	if ((now &&
	     !put_record(&sink, (struct record){ .type = RECORD_RUN_END, .time = now }, err)) ||
	    !chunk_sink_finish(&sink, err))
		return false;
	totals->samples -= first->before.samples;
	totals->waits -= first->before.waits;
	totals->allocations -= first->before.allocations;
	totals->marks -= first->before.marks;
	totals->lost -= first->before.lost;
	totals->cut -= first->before.cut;
	totals->lost_changes -= first->before.lost_changes;
	totals->throttles -= first->before.throttles;
	totals->bytes = sink.written;
	return true;
}

void flight_free(struct flight *flight)
{
	vec_each (piece, &flight->pieces)
		close(piece->fd);
	vec_free(&flight->pieces);
}
