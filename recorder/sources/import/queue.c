#include "recorder/sources/import/queue.h"

static bool is_before(const struct queued_record *a, const struct queued_record *b)
{
	return (COMPARE(a->timed.time, b->timed.time) ?: COMPARE(a->number, b->number)) < 0;
}

bool record_queue_add(struct record_queue *queue, const struct timed_record *timed)
{
	struct cursor body = timed->record.body.in;
	struct queued_record *item = malloc(sizeof(*item) + body.left);
	size_t at = queue->heap.len;

	if (!item || !vec_push(&queue->heap, item)) {
		free(item);
		return false;
	}
	item->timed = *timed;
	item->timed.record.body.in.at = item->bytes;
	item->number = queue->added++;
	cursor_copy(&body, item->bytes, body.left);
	for (; at && is_before(item, queue->heap.at[(at - 1) / 2]); at = (at - 1) / 2)
		queue->heap.at[at] = queue->heap.at[(at - 1) / 2];
	queue->heap.at[at] = item;
	return true;
}

struct queued_record *record_queue_take(struct record_queue *queue, uint64_t time)
{
	struct queued_record **heap = queue->heap.at, *first, *last;
	size_t at = 0;

	if (!queue->heap.len || heap[0]->timed.time > time)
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

void record_queue_free(struct record_queue *queue)
{
	vec_each (item, &queue->heap)
		free(*item);
	vec_free(&queue->heap);
}
