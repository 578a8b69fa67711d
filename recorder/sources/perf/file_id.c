#include "recorder/sources/perf/file_id.h"

#include <sys/mman.h>
#include <sys/syscall.h>

#include "recorder/sources/perf/attr.h"
#include "recorder/sources/perf/ring.h"

bool perf_identify_file(int fd, struct mapping *seen)
{
	struct perf_event_attr attr = ring_holder_attr(0);
	AUTO(ring_unmap) struct ring ring = {};
	AUTO_CLOSE int event = -1;
	void *page;

	attr.disabled = 0;
	attr.mmap_data = attr.mmap2 = attr.sample_id_all = 1;
	attr.sample_type = COMMON_SAMPLE_TYPE;
	event = (int)syscall(SYS_perf_event_open, &attr, 0, -1, -1, PERF_FLAG_FD_CLOEXEC);
	if (event < 0 || !ring_map(&ring, event, 2 * (size_t)getpagesize()))
		return false;
	page = mmap(NULL, 1, PROT_READ, MAP_PRIVATE, fd, 0);
	if (page == MAP_FAILED)
		return false;
	munmap(page, 1);
	/* The ring's own mapping may come first. Nothing wraps, as nothing was consumed yet. */
	for (ring_refresh(&ring); ring.tail < ring.head; ring_consume(&ring)) {
		struct perf_record record = ring_record(&ring, NULL);

		record.misc = 0; /* some kernels leave the bit for a build-id set */
		if (perf_parse_mapping(&record, 0, seen) && seen->range.start == (uintptr_t)page)
			return true;
	}
	return false;
}
