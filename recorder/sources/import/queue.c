#include "recorder/sources/import/queue.h"

static bool is_before(const struct queued *a, const struct queued *b)
{
	return (COMPARE(a->dated.time, b->dated.time) ?: COMPARE(a->number, b->number)) < 0;
}

bool queue_add(struct queue *queue, const struct dated_record *dated)
{
	struct cursor body = dated->record.body.in;
	struct queued *item = malloc(sizeof(*item) + body.left);
	size_t at = queue->heap.len;

	if (!item || !vec_push(&queue->heap, item)) {
		free(item);
		return false;
	}
	item->dated = *dated;
	item->dated.record.body.in.at = item->bytes;
	item->number = queue->added++;
	cursor_copy(&body, item->bytes, body.left);
	for (; at && is_before(item, queue->heap.at[(at - 1) / 2]); at = (at - 1) / 2)
		queue->heap.at[at] = queue->heap.at[(at - 1) / 2];
	queue->heap.at[at] = item;
	return true;
}

struct queued *queue_take(struct queue *queue, uint64_t time)
{
	struct queued **heap = queue->heap.at, *first, *last;
	size_t at = 0;

	if (!queue->heap.len || heap[0]->dated.time > time)
		return NULL;
	first = heap[0];
	last = heap[--queue->heap.len];
	for (size_t child; (child = 2 * at + 1) < queue->heap.len; at = child) {
		child += child + 1 < queue->heap.len && is_before(heap[child + 1], heap[child]);
		if (!is_before(heap[child], last))
			break;
		heap[at] = heap[child];
	}
	heap[at] = last;
	return first;
}

void queue_free(struct queue *queue)
{
	vec_each (item, &queue->heap)
		free(*item);
	vec_free(&queue->heap);
}
