/* What a comparison of heaps must know of its traces, besides their blocks. */
#include <math.h>

#include "reader/trace/runs.h"
#include "reader/views/diff/inputs.h"

/* From the end of one piece of a run to the start of another; negative if they overlap. */
static int64_t ns_between(const struct trace *a, const struct trace *b)
{
	return trace_realtime(b, b->runs.at->start) -
	       trace_realtime(a, a->runs.at->end ?: a->span.last);
}

/* Finds whether one side begins with the very blocks that the other ends with. */
static void find_continuation(struct diff_inputs *inputs)
{
	vec_each (later, inputs) {
		const struct trace *a = &inputs->at[!later->side].profile.trace,
				   *b = &later->profile.trace;

		if (a->runs.len != 1 || b->runs.len != 1 ||
		    later->profile.options->filter.to.is_set)
			return;
		inputs->are_apart |= ns_between(a, b) >= (int64_t)LEAST_HOLE_NS;
		if (a->runs.at->end && !trace_missing_ns(b) &&
		    llabs(ns_between(a, b)) < (int64_t)LEAST_HOLE_NS) {
			later->continues_other = true;
			return;
		}
	}
}

bool inputs_suit_heap(struct diff_inputs *inputs, struct diff_options *options, struct error *err)
{
	struct diff_input *old = inputs->at, *new = vec_last(inputs);
	bool is_level = event_is_snapshot(old->event);

	options->event = old->event->record.name;
	if (is_level && options->per == PER_SECOND)
		return fail(err,
			    "%s is what was live at one moment, so --per second is for %s only",
			    options->event, ALLOC_EVENT);
	inputs->is_one_recording =
		inputs->len == SIDES && traces_are_kin(&old->profile.trace, &new->profile.trace);
	if (!inputs->is_one_recording)
		return true;
	/* Where a recording was cut says nothing of the program. */
	if (!is_level && !options->has_per)
		options->per = PER_SECOND;
	if (inputs_are_of(inputs, HEAP_EVENT_LEAK) && options->per == PER_RUN)
		find_continuation(inputs);
	return true;
}

static bool has_unseen_heap(const struct diff_inputs *inputs, enum side side)
{
	vec_each (input, inputs)
		vec_each (caveat, &input->profile.trace.caveats)
			if (input->side == side && streq(caveat->event, ALLOC_EVENT))
				return true;
	return false;
}

/* A block whose free may have been lost counts as live no more, but it was allocated. */
static uint64_t forgotten_bytes(const struct diff_input *input)
{
	return event_is_snapshot(input->event) ? input->profile.heap_summary.forgotten.weight : 0;
}

const char *inputs_heap_gap(const struct diff_inputs *inputs)
{
	if (has_unseen_heap(inputs, NEW) || has_unseen_heap(inputs, OLD))
		return "not all of the heap could be seen";
	vec_each (input, inputs) {
		const struct trace *trace = &input->profile.trace;

		if (input->side == OLD)
			continue;
		if (input->event->lost || forgotten_bytes(input))
			return "records of the new side's heap were lost";
		if (!trace_is_complete(trace) || trace->repaired || trace->has_broken_origin)
			return "a part of the new side's trace is missing";
	}
	return NULL;
}

/* What a side's mean may lack: anything, if only the other's heap was seen whole. */
static double missing_bytes(const struct diff_inputs *inputs, enum side side, double stride)
{
	double bytes = 0;

	if (has_unseen_heap(inputs, side) && !has_unseen_heap(inputs, !side))
		return INFINITY;
	vec_each (input, inputs) {
		const struct trace_event *event =
			trace_heap_event(&input->profile.trace, HEAP_EVENT_ALLOC) ?: input->event;
		double usual = (double)event->cost.weight / (double)MAX(event->cost.samples, 1);

		if (input->side == side)
			bytes += (double)event->lost * MAX(usual, stride) +
				 (double)forgotten_bytes(input);
	}
	return bytes / (double)inputs->runs[side].len;
}

void inputs_describe_heap(const struct diff_inputs *inputs, struct experiment *experiment)
{
	experiment->is_heap = true;
	experiment->is_peak = inputs_are_of(inputs, HEAP_EVENT_PEAK);
	experiment->is_one_recording = inputs->is_one_recording;
	vec_each (input, inputs) {
		uint64_t stride =
			MAX(input->event->record.period, input->profile.heap_summary.stride);

		/* At a stride of one byte, nothing is missed. */
		if (stride > 1)
			experiment->strides[input->side] =
				MAX(experiment->strides[input->side], (double)stride);
	}
	for (enum side side = OLD; side < SIDES; side++) {
		double *worth = &experiment->byte_worth[side], missing;

		vec_each (run, &inputs->runs[side])
			*worth = MAX(*worth, run->scale);
		missing = missing_bytes(inputs, side, experiment->strides[side]) * (*worth ?: 1);
		experiment->doubts[side] = (struct doubts){ .total = missing, .sampled = missing };
	}
}
