/*
 * 'perf record --off-cpu' ends with a sample for each thread and stack that sums the time blocked
 * there. These have no real time. They are held here for the last moment of their thread, when its
 * name and mappings are still known.
 */
#pragma once

#include "recorder/sources/import/queue.h"

struct sums {
	struct map by_thread; /* to a queue */
};

/* False when out of memory. */
bool sums_add(struct sums *sums, uint32_t tid, const struct dated_record *dated);
/* The next of that thread's, which the caller frees; or NULL. */
struct queued *sums_take(struct sums *sums, uint32_t tid);
void sums_free(struct sums *sums);
