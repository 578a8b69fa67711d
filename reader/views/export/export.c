#include "reader/views/export/export.h"

#include "reader/profile/gaps.h"
#include "reader/profile/naming.h"

bool export_write(struct profile *profile, const struct export_options *options, FILE *out,
		  struct error *err)
{
	static exporter *const exporters[] = { export_html, export_svg, export_pprof, export_chrome,
					       export_speedscope };
	struct export_job job = { .profile = profile,
				  .event = trace_find_event(&profile->trace, options->event, err),
				  .is_event_chosen = options->event,
				  .out = out };

	if (!job.event ||
	    !profile_name(profile,
			  options->format == EXPORT_PPROF ? NAMING_LINES : NAMING_FUNCTIONS, err))
		return false;
	profile_tell_gaps(profile, job.event, profile->trace.listener);
	return exporters[options->format](&job, err);
}
