#include "recorder/sources/perf/anchors.h"

#include <linux/perf_event.h>
#include <sys/syscall.h>

void anchors_add(struct anchors *anchors, const struct probe_plan *plan, uint32_t pid)
{
	for (size_t i = 0; i < plan->kernel_events.len; i++) {
		const struct kernel_event *probe = &plan->kernel_events.at[i];
		struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
						.size = sizeof(attr),
						.config = probe->id,
						.disabled = 1 };
		AUTO_CLOSE int fd = -1;

		if (!probe->is_uprobe || map_get(&anchors->fds, pid, i))
			continue;
		fd = (int)syscall(SYS_perf_event_open, &attr, pid, -1, -1, PERF_FLAG_FD_CLOEXEC);
		/* The rest of the descriptors are for files. */
		if (fd >= 0 && fd < sysconf(_SC_OPEN_MAX) / 4 * 3 &&
		    map_put(&anchors->fds, pid, i, fd + 1))
			take_fd(&fd);
	}
}

void anchors_remove(struct anchors *anchors, const struct probe_plan *plan, uint32_t pid)
{
	for (size_t i = 0; i < plan->kernel_events.len; i++) {
		int fd = (int)map_get(&anchors->fds, pid, i) - 1;

		if (fd < 0)
			continue;
		close(fd);
		map_remove(&anchors->fds, pid, i);
	}
}

void anchors_free(struct anchors *anchors)
{
	map_each (entry, &anchors->fds)
		close((int)entry->value.number - 1);
	map_free(&anchors->fds);
}
