#include "recorder/sources/perf/ring.h"

#include <sys/mman.h>

bool ring_map(struct perf_ring *ring, int fd, size_t size)
{
	size_t page = getpagesize();
	uint8_t *mapped = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapped == MAP_FAILED)
		return false;
	*ring = (struct perf_ring){ .control = (void *)mapped,
				    .data = mapped + page,
				    .size = size };
	return true;
}

void ring_unmap(struct perf_ring *ring)
{
	if (ring->control)
		munmap(ring->control, getpagesize() + ring->size);
	*ring = (struct perf_ring){};
}

uint64_t ring_written(const struct perf_ring *ring)
{
	/* Orders our reads of records after the kernel's writes, which precede its store here. */
	return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

size_t ring_refresh(struct perf_ring *ring)
{
	ring->head = ring_written(ring);
	return ring->head - ring->tail;
}

struct perf_record ring_record(const struct perf_ring *ring, void *scratch)
{
	const struct perf_event_header *header = ring_word(ring, 0);
	const uint8_t *body = ring_word(ring, sizeof(*header));
	size_t size = header->size - MIN(header->size, sizeof(*header));
	size_t first = ring->data + ring->size - body;

	if (size > first) {
		memcpy(mempcpy(scratch, body, first), ring->data, size - first);
		body = scratch;
	}
	return (struct perf_record){ .type = header->type,
				     .misc = header->misc,
				     .body.in = cursor_over(body, size) };
}

void ring_consume(struct perf_ring *ring)
{
	const struct perf_event_header *header = ring_word(ring, 0);

	ring->tail += MAX(header->size, sizeof(*header));
	/* Orders our reads before the writes that the kernel makes once it has loaded this. */
	__atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}
