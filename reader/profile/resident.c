#include "reader/profile/resident.h"

bool resident_peaks_add(struct resident_peaks *peaks, const struct record *record,
			struct range times)
{
	const struct resident_record *resident = &record->resident;
	struct resident_process *process;
	size_t index;

	if (record->time >= times.end)
		return true;
	index = map_intern(&peaks->index, resident->run, resident->pid, &peaks->processes,
			   (struct resident_process){ .run = resident->run,
						      .pid = resident->pid,
						      .first_peak = resident->peak_bytes,
						      .last_peak = resident->peak_bytes });
	if (!index)
		return false;
	process = &peaks->processes.at[index - 1];
	if (record->time >= times.start)
		process->bytes = MAX(process->bytes, resident->peak_bytes > process->last_peak ?
							     resident->peak_bytes :
							     resident->bytes);
	process->last_peak = resident->peak_bytes;
	return true;
}

void resident_peaks_choose(const struct resident_peaks *peaks, const struct map *comms,
			   bool has_past, struct profile *profile)
{
	const struct filter *filter = &profile->options->filter;
	struct heap_summary *summary = &profile->heap_summary;
	bool takes_all =
		!filter->pids.len && !filter->tids.len && !filter->comms.len && !filter->hosts.len;

	vec_each (process, &peaks->processes) {
		const char *comm = map_get_pointer(comms, process->run, process->pid);
		uint64_t bytes = MAX(process->bytes, has_past ? 0 : process->first_peak);

		/* Of equals, the one that has a pid. */
		if ((!comm && !takes_all) || bytes < summary->rss_bytes ||
		    (bytes == summary->rss_bytes && !process->pid))
			continue;
		summary->rss_bytes = bytes;
		summary->rss_pid = process->pid;
		summary->rss_comm = comm;
	}
}

void resident_peaks_free(struct resident_peaks *peaks)
{
	vec_free(&peaks->processes);
	map_free(&peaks->index);
}
