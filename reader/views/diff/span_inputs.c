/* Makes the two sides of a comparison of one trace: its ordinary spans, and its slow ones. */
#include "reader/profile/chosen_spans.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"
#include "reader/trace/wall.h"
#include "reader/views/diff/inputs.h"

static enum span_speed speed_of(enum side side)
{
	return side == NEW ? SPAN_SLOW : SPAN_ORDINARY;
}

uint32_t input_span_group(const struct diff_input *input, const struct context *context)
{
	uint32_t group;

	return chosen_spans_group(context, speed_of(input->side), &group) ? group : RUN_LEFT_OUT;
}

/* A lock or a sleep is the usual cause, and CPU time does not show those. */
static bool choose_event(struct diff_input *input, const char *asked, struct error *err)
{
	const struct trace *trace = &input->profile.trace;

	if (!asked && event_has_intervals(&trace->wall))
		asked = trace_state_event(trace, STATE_RUNNING) ? WALL_EVENT : OFF_CPU_EVENT;
	input->event = profile_find_event(&input->profile, asked, err);
	if (!input->event)
		return false;
	return !event_lacks_stacks(input->event) ||
	       fail(err, "%s has no stacks%s%s to compare; record with -e cpu-clock --off-cpu too",
		    trace->input.name, asked ? " of " : "", asked ?: "");
}

/* Where a thread is when it loses its CPU is chance, and no fault of that function. */
static bool set_cpu_waits_apart(struct diff_input *input)
{
	struct profile *profile = &input->profile;
	uint32_t node = input_add_named_stack(input, "[waiting for a CPU]");

	vec_each (bucket, &profile->buckets)
		if (context_state(&profile->contexts.at[bucket->context]) == STATE_READY)
			bucket->node = node;
	vec_each (context, &profile->contexts)
		context->is_cut &= context_state(context) != STATE_READY;
	return node != NO_NODE;
}

bool inputs_divide_spans(struct diff_inputs *inputs, struct error *err)
{
	const struct diff_options *options = inputs->options;
	struct diff_input *whole = inputs->at;
	const struct chosen_spans *spans = whole->profile.spans;

	if (!choose_event(whole, options->event, err) ||
	    !profile_name(&whole->profile,
			  options->sort == SORT_SRCLINE ? NAMING_LINES : NAMING_FUNCTIONS, err))
		return false;
	if (event_is_wall(whole->event) && !set_cpu_waits_apart(whole))
		return fail_memory(err);
	inputs->at[inputs->len++] = (struct diff_input){
		.profile = whole->profile, .is_borrowed = true, .side = NEW, .event = whole->event
	};
	inputs->spans = spans;
	inputs->is_interleaved = true;
	vec_each (input, inputs) {
		enum span_speed speed = speed_of(input->side);
		struct diff_run group = { .scale = (double)spans->groups[speed] /
						   (double)spans->counts[speed] };

		if (!vec_extend(&input->erratic, input->profile.buckets.len))
			return fail_memory(err);
		for (size_t i = 0; i < spans->groups[speed]; i++)
			if (!vec_push(&inputs->runs[input->side], group))
				return fail_memory(err);
	}
	return true;
}

void inputs_describe_spans(const struct diff_inputs *inputs, struct experiment *experiment)
{
	for (enum side side = OLD; side < SIDES; side++)
		experiment->spans[side] = (double)inputs->spans->counts[speed_of(side)];
	experiment->is_heap = inputs_are_heaps(inputs);
	experiment->rows_overlap = inputs->options->by_total;
}
