/* What is missing from the traces of a comparison, and what differs in how they were recorded. */
#include <inttypes.h>

#include "base/units.h"
#include "reader/diff/sides.h"
#include "reader/gaps.h"
#include "reader/runs.h"

static bool is_empty(const struct profile *profile)
{
	vec_each (summary, &profile->markers.by_event)
		if (summary->hits)
			return false;
	return !profile->buckets.len;
}

static void warn_of_trace(const struct sided_trace *sided)
{
	const struct trace *trace = &sided->profile.trace;
	const struct trace_event *event = sided->event;

	vec_each (marker, &trace->events)
		if (event_is_marker(marker) && marker->lost)
			tell_warning(trace->listener, "%s lost %s hit%s of %s", trace->input.name,
				     say_count(marker->lost).text, plural(marker->lost),
				     marker->record.name);
	if (event->lost && event_has_stretches(event))
		tell_warning(trace->listener,
			     "%s lost %s samples or stretches, so its costs are too low",
			     trace->input.name, say_count(event->lost).text);
	else if (event->lost && !event_is_marker(event))
		tell_warning(trace->listener,
			     "%s lost %s sample%s (%.1f%%), so its costs are too low",
			     trace->input.name, say_count(event->lost).text, plural(event->lost),
			     percent_of(event->lost, event->lost + event->cost.samples));
	if (event->throttles || trace->overwritten || !trace_is_complete(trace))
		tell_warning(trace->listener, "%s %s, so its costs may be too low",
			     trace->input.name,
			     event->throttles ? "was throttled by the kernel" :
						"is unfinished or damaged");
	if (trace_missing_ns(trace))
		tell_warning(trace->listener, "%s lacks %s between the pieces of a recording",
			     trace->input.name, say_duration((double)trace_missing_ns(trace)).text);
	vec_each (caveat, &trace->caveats)
		if (caveat_is_due(caveat, trace, event))
			tell_warning(trace->listener, "%s: %s", trace->input.name, caveat->text);
	vec_each (origin, &trace->origins) {
		if (!streq(origin->host.cpu_model, trace->host.cpu_model)) {
			tell_warning(
				trace->listener, "the CPU models differ within %s: '%s' and '%s'",
				trace->input.name, trace->host.cpu_model, origin->host.cpu_model);
			break;
		}
	}
	if (filter_is_set(&sided->profile.options->filter) && is_empty(&sided->profile))
		tell_warning(trace->listener, "nothing in %s passes the filter", trace->input.name);
	vec_each (run, &trace->runs) {
		if (run_is_whole(run) && run->status) {
			tell_warning(trace->listener, "%s: the command ended with status %" PRIu64,
				     trace->input.name, run->status);
			break;
		}
	}
}

/* What two traces differ in besides their CPUs, or NULL. */
static const char *difference_of(const struct diff_options *options, const struct event_record *a,
				 const struct event_record *b)
{
	if ((a->flags ^ b->flags) & EVENT_NO_KERNEL)
		return "has time in the kernel; record both as the same user";
	if ((a->flags ^ b->flags) & EVENT_TRIGGERED)
		return "was switched on and off by markers";
	if (options->by_total && !a->call_graph != !b->call_graph)
		return "has stacks, which --children needs";
	return NULL;
}

void sides_warn(const struct sides *sides, const struct listener *listener)
{
	const struct trace *first = &sides->at->profile.trace;
	bool told_cpu = false, told_difference = false;

	vec_each (sided, sides) {
		const struct trace *trace = &sided->profile.trace;
		bool other_cpu = !streq(trace->host.cpu_model, first->host.cpu_model);
		const char *difference = difference_of(sides->options, &sides->at->event->record,
						       &sided->event->record);

		warn_of_trace(sided);
		if (other_cpu && !told_cpu)
			tell_warning(listener,
				     "the CPU models differ: %s has '%s', and %s has '%s'",
				     first->input.name, first->host.cpu_model, trace->input.name,
				     trace->host.cpu_model);
		if (difference && !told_difference)
			tell_warning(listener, "only one of %s and %s %s", first->input.name,
				     trace->input.name, difference);
		told_cpu |= other_cpu;
		told_difference |= difference != NULL;
	}
}
