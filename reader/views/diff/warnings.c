/* What is missing from the traces of a comparison, and what differs in how they were recorded. */
#include <inttypes.h>

#include "reader/profile/gaps.h"
#include "reader/views/diff/inputs.h"

static bool is_empty(const struct profile *profile)
{
	vec_each (summary, &profile->markers.by_event)
		if (summary->hits)
			return false;
	return !profile->buckets.len;
}

static void warn_by_name(void *context, const char *text)
{
	const struct trace *trace = context;

	tell_warning(trace->listener, "%s: %s", trace->input.name, text);
}

static void warn_of_trace(const struct diff_input *input)
{
	const struct trace *trace = &input->profile.trace;

	profile_tell_gaps(&input->profile, input->event,
			  &(struct listener){ .warning = warn_by_name, .context = (void *)trace });
	vec_each (origin, &trace->origins) {
		if (!streq(origin->host.cpu_model, trace->host.cpu_model)) {
			tell_warning(
				trace->listener, "the CPU models differ within %s: '%s' and '%s'",
				trace->input.name, trace->host.cpu_model, origin->host.cpu_model);
			break;
		}
	}
	if (filter_is_set(&input->profile.options->filter) && is_empty(&input->profile))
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

void inputs_warn(const struct diff_inputs *inputs, const struct listener *listener)
{
	const struct trace *first = &inputs->at->profile.trace;
	bool told_cpu = false, told_difference = false;

	vec_each (input, inputs) {
		const struct trace *trace = &input->profile.trace;
		bool other_cpu = !streq(trace->host.cpu_model, first->host.cpu_model);
		const char *difference = difference_of(inputs->options, &inputs->at->event->record,
						       &input->event->record);

		warn_of_trace(input);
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
