#include "reader/views/export/lanes.h"

#include "reader/trace/runs.h"

bool lanes_find(struct lanes *lanes, const struct thread_record *thread, size_t *lane)
{
	size_t known = map_get(&lanes->numbers, thread->tid, thread->run);

	*lane = known ? known - 1 : lanes->threads.len;
	if (!known && (!vec_extend(&lanes->threads, *lane + 1) ||
		       !map_put(&lanes->numbers, thread->tid, thread->run, *lane + 1)))
		return false;
	lanes->threads.at[*lane] = *thread;
	return true;
}

struct path lane_name(const struct lanes *lanes, size_t lane)
{
	const struct thread_record *thread = &lanes->threads.at[lane];

	if (lanes->trace->hosts.len > 1)
		return path_printf("%s:%s", trace_host_of(lanes->trace, thread->run), thread->comm);
	return path_printf("%s", thread->comm);
}

void lanes_free(struct lanes *lanes)
{
	map_free(&lanes->numbers);
	vec_free(&lanes->threads);
}
