/* The reader's side of a kernel ring buffer. Records are read in place, unless they wrap. */
#pragma once

#include <linux/perf_event.h>

#include "base/cursor.h"

/* The size field of a record has 16 bits. */
#define RING_MAX_RECORD 65536

struct ring {
	struct perf_event_mmap_page *control; /* NULL if it is not mapped */
	const uint8_t *data;
	size_t size;
	uint64_t head, tail;
};

/* `size` is a power of two, and whole pages. False with errno set. */
bool ring_map(struct ring *ring, int fd, size_t size);
void ring_unmap(struct ring *ring);

/* Where the kernel's head is now. */
uint64_t ring_written(const struct ring *ring);
/* Takes in what the kernel has written since the last time, and returns the bytes now unread. */
size_t ring_refresh(struct ring *ring);
/* Copies bytes from the start of the next record. False if there is none. */
bool ring_peek(const struct ring *ring, void *out, size_t size);
/* The next record with its header, valid until ring_consume(). `scratch` has RING_MAX_RECORD. */
struct cursor ring_record(const struct ring *ring, void *scratch);
/* Gives the next record's room back to the kernel. */
void ring_consume(struct ring *ring);
