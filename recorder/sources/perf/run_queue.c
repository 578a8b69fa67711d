#include "recorder/sources/perf/run_queue.h"

#include "base/clock.h"
#include "base/io.h"

#define CHECK_NS (20 * NS_PER_MS)
/* Each check reads a file, so among many threads they are further apart. */
#define CHECK_NS_PER_THREAD (NS_PER_MS / 4)

uint64_t queue_time_guess(struct queue_time *queue, uint64_t length)
{
	queue->wake_ups++;
	return MIN(MIN(length, queue->share), (uint64_t)MAX(queue->owed, 0));
}

void queue_time_check(struct queue_time *queue, struct task task, size_t threads, uint64_t time,
		      uint64_t recorded)
{
	AUTO(buffer_free) struct buffer text = {};
	const char *second;
	uint64_t total;

	if (!queue->wake_ups ||
	    time - queue->checked_at < MAX(CHECK_NS, threads * CHECK_NS_PER_THREAD) ||
	    !read_file(path_printf("/proc/%u/task/%u/schedstat", task.pid, task.tid).text, &text) ||
	    !(second = strchr(buffer_text(&text), ' ')))
		return;
	total = strtoull(second, NULL, 10);
	/* The total has a past, and goes on while triggers have the recording off. */
	if (queue->checked_at && total >= queue->total &&
	    time - queue->checked_at == recorded - queue->checked_at_recorded)
		queue->owed += (int64_t)(total - queue->total);
	else
		queue->owed = 0;
	*queue = (struct queue_time){ .checked_at = time,
				      .checked_at_recorded = recorded,
				      .total = total,
				      .owed = queue->owed,
				      .share = 2 * MAX(queue->owed, 0) / queue->wake_ups };
}
