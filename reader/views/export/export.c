#include "reader/views/export/export.h"

#include "reader/profile/gaps.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"
#include "reader/trace/runs.h"

/* Unless an event was chosen, the heap comes beside the first. A picture has room only for one. */
static void choose_heap(struct export_job *job, enum export_format format)
{
	const struct trace *trace = &job->profile->trace;
	bool adds_heap = !job->is_event_chosen && trace_heap_event(trace, HEAP_EVENT_ALLOC);

	if (adds_heap && format == EXPORT_SVG)
		job->event = trace_heap_event(trace, HEAP_EVENT_PEAK) ?: job->event;
	job->has_heap = adds_heap || event_is_heap(job->event);
	job->gaps_of = adds_heap && format != EXPORT_SVG ? NULL : job->event;
}

bool export_write(struct profile *profile, const struct export_options *options, FILE *out,
		  struct error *err)
{
	static exporter *const exporters[] = { export_html, export_svg, export_pprof, export_chrome,
					       export_speedscope };
	struct export_job job = { .profile = profile,
				  .event = profile_find_event(profile, options->event, err),
				  .is_event_chosen = options->event,
				  .out = out };

	if (!job.event ||
	    !profile_name(profile,
			  options->format == EXPORT_PPROF ? NAMING_LINES : NAMING_FUNCTIONS, err))
		return false;
	choose_heap(&job, options->format);
	profile_tell_gaps(profile, job.gaps_of, profile->trace.listener);
	return exporters[options->format](&job, err);
}

bool lanes_find(struct lanes *lanes, const struct thread_record *thread, size_t *lane)
{
	*lane = map_intern(&lanes->numbers, thread->tid, thread->run, &lanes->threads, *thread);
	if (!(*lane)--)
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
