#include "recorder/sources/import/sums.h"

bool sums_add(struct sums *sums, uint32_t tid, const struct dated_record *dated)
{
	struct queue *queue = map_get_pointer(&sums->by_thread, tid, 0);

	if (!queue) {
		queue = calloc(1, sizeof(*queue));
		if (!queue || !map_put_pointer(&sums->by_thread, tid, 0, queue)) {
			free(queue);
			return false;
		}
	}
	return queue_add(queue, dated);
}

struct queued *sums_take(struct sums *sums, uint32_t tid)
{
	struct queue *queue = map_get_pointer(&sums->by_thread, tid, 0);

	return queue ? queue_take(queue, UINT64_MAX) : NULL;
}

void sums_free(struct sums *sums)
{
	map_each (entry, &sums->by_thread) {
		queue_free(entry->value.pointer);
		free(entry->value.pointer);
	}
	map_free(&sums->by_thread);
}
