#include "recorder/sources/perf/ring.h"

#include <sys/mman.h>

bool ring_map(struct ring *ring, int fd, size_t size)
{
	size_t page = getpagesize();
	uint8_t *mapped = mmap(NULL, page + size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

	if (mapped == MAP_FAILED)
		return false;
	*ring = (struct ring){ .control = (void *)mapped, .data = mapped + page, .size = size };
	return true;
}

void ring_unmap(struct ring *ring)
{
	if (ring->control)
		munmap(ring->control, getpagesize() + ring->size);
	*ring = (struct ring){};
}

uint64_t ring_written(const struct ring *ring)
{
	/* Orders our reads of records after the kernel's writes, which precede its store here. */
	return __atomic_load_n(&ring->control->data_head, __ATOMIC_ACQUIRE);
}

size_t ring_refresh(struct ring *ring)
{
	ring->head = ring_written(ring);
	return ring->head - ring->tail;
}

bool ring_peek(const struct ring *ring, void *out, size_t size)
{
	size_t at = ring->tail & (ring->size - 1), first = MIN(size, ring->size - at);

	if (ring->tail >= ring->head)
		return false;
	memcpy(out, ring->data + at, first);
	memcpy((uint8_t *)out + first, ring->data, size - first);
	return true;
}

/* Records are aligned to 8 bytes, so a header never wraps. */
static const struct perf_event_header *next_header(const struct ring *ring)
{
	return (const void *)(ring->data + (ring->tail & (ring->size - 1)));
}

struct cursor ring_record(const struct ring *ring, void *scratch)
{
	const struct perf_event_header *header = next_header(ring);

	if ((const uint8_t *)header + header->size <= ring->data + ring->size)
		return cursor_over(header, header->size);
	ring_peek(ring, scratch, header->size);
	return cursor_over(scratch, header->size);
}

void ring_consume(struct ring *ring)
{
	ring->tail += MAX(next_header(ring)->size, sizeof(struct perf_event_header));
	/* Orders our reads before the writes that the kernel makes once it has loaded this. */
	__atomic_store_n(&ring->control->data_tail, ring->tail, __ATOMIC_RELEASE);
}
