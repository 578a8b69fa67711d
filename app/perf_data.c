#include "app/perf_data.h"

#include "base/io.h"
#include "recorder/sources/import/import.h"

bool perf_data_convert(struct input *input, const struct resolve_options *resolve,
		       const struct listener *listener, struct error *err)
{
	AUTO_CLOSE int trace = -1;
	struct import_job job = {
		.name = input->name, .from = input->fd, .resolve = resolve, .listener = listener
	};

	if (!scratch_open(&trace, err))
		return false;
	job.to = trace;
	if (!import_perf_data(&job, err))
		return false;
	input->converted_size = job.size;
	input->malformed = job.malformed;
	close_fd(&input->fd);
	input->fd = take_fd(&trace);
	return true;
}
