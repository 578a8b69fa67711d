/* The reader's side of a kernel ring buffer. Records are read in place, unless they wrap. */
#pragma once

#include "recorder/sources/perf/parse.h"

/* All our events ask for these, so all samples begin alike, and all other records end alike. */
#define COMMON_SAMPLE_TYPE                                                                         \
	(PERF_SAMPLE_IDENTIFIER | PERF_SAMPLE_IP | PERF_SAMPLE_TID | PERF_SAMPLE_TIME)
/* The size field of a record has 16 bits. */
#define RING_MAX_RECORD 65536

struct perf_ring {
	struct perf_event_mmap_page *control; /* NULL if it is not mapped */
	const uint8_t *data;
	size_t size;
	uint64_t head, tail;
};

/* `size` is a power of two, and whole pages. False with errno set. */
bool ring_map(struct perf_ring *ring, int fd, size_t size);
void ring_unmap(struct perf_ring *ring);

/* Where the kernel's head is now. */
uint64_t ring_written(const struct perf_ring *ring);
/* Takes in what the kernel has written since the last time, and returns the bytes now unread. */
size_t ring_refresh(struct perf_ring *ring);

/* Records are aligned to 8 bytes, so neither a header nor any other word wraps. */
static inline const void *ring_word(const struct perf_ring *ring, size_t offset)
{
	return ring->data + ((ring->tail + offset) & (ring->size - 1));
}

/* The header of the next record; NULL if there is none. */
static inline const struct perf_event_header *ring_peek(const struct perf_ring *ring)
{
	return ring->tail < ring->head ? ring_word(ring, 0) : NULL;
}

/*
 * The time of the next record, which need not be copied or parsed for it. By COMMON_SAMPLE_TYPE it
 * is the fifth word of a sample, and the last but one of other records.
 */
static inline uint64_t ring_time(const struct perf_ring *ring)
{
	const struct perf_event_header *header = ring_word(ring, 0);
	size_t word = header->type == PERF_RECORD_SAMPLE ? 4 : header->size / 8 - 2;

	return *(const uint64_t *)ring_word(ring, 8 * word);
}

/* The next record, valid until ring_consume(). `scratch` has RING_MAX_RECORD. */
struct perf_record ring_record(const struct perf_ring *ring, void *scratch);
/* Gives the next record's room back to the kernel. */
void ring_consume(struct perf_ring *ring);
