#include "reader/views/diff/inputs.h"

#include <inttypes.h>

#include "base/units.h"
#include "reader/profile/chosen_spans.h"
#include "reader/profile/gaps.h"
#include "reader/profile/latency.h"
#include "reader/profile/naming.h"
#include "reader/profile/samplers.h"
#include "reader/trace/runs.h"

void inputs_free(struct diff_inputs *inputs)
{
	vec_each (trace, inputs) {
		if (!trace->is_borrowed)
			profile_free(&trace->profile);
		vec_free(&trace->runs);
		vec_free(&trace->pairs);
		vec_free(&trace->erratic);
	}
	free(inputs->at);
	vec_free(&inputs->runs[OLD]);
	vec_free(&inputs->runs[NEW]);
}

const struct trace *inputs_first_trace(const struct diff_inputs *inputs, enum side side)
{
	const struct diff_input *input = inputs->at;

	while (input->side != side)
		input++;
	return &input->profile.trace;
}

uint32_t input_place_of(const struct diff_input *trace, const struct bucket *bucket)
{
	const struct context *context = &trace->profile.contexts.at[bucket->context];
	uint64_t run = context->thread.run;

	if (trace->profile.options->filter.span.is_compared)
		return input_span_group(trace, context);
	return run < trace->runs.len ? trace->runs.at[run] : RUN_LEFT_OUT;
}

uint32_t input_run_of(const struct diff_input *trace, const struct bucket *bucket)
{
	if (trace->ignores_samples || !bucket_is_of(&trace->profile, bucket, trace->event))
		return RUN_LEFT_OUT;
	return input_place_of(trace, bucket);
}

double input_mean_cost(const struct diff_inputs *inputs, const struct diff_input *trace,
		       const struct bucket *bucket)
{
	return (double)bucket->cost.weight *
	       inputs->runs[trace->side].at[input_run_of(trace, bucket)].scale /
	       (double)inputs->runs[trace->side].len;
}

bool input_cursor_next(struct input_cursor *cursor)
{
	const struct diff_input *end = cursor->inputs->at + cursor->inputs->len;
	struct stack_cursor *stack = &cursor->stack;

	for (cursor->trace = cursor->trace ?: cursor->inputs->at;
	     cursor->trace < end && !stack->failed; cursor->trace++) {
		stack->profile = &cursor->trace->profile;
		stack->event = cursor->trace->event;
		while (stack_cursor_next(stack))
			if (input_run_of(cursor->trace, stack->bucket) != RUN_LEFT_OUT)
				return true;
		stack->bucket = NULL;
	}
	return false;
}

static bool all_have_event(struct diff_inputs *inputs, const char *name, struct error *err)
{
	vec_each (trace, inputs) {
		trace->event = profile_find_event(&trace->profile, name, err);
		if (!trace->event)
			return false;
		/* The runs that lack it would pass for runs that cost nothing. */
		if (trace->event->record.flags & EVENT_PARTIAL)
			return fail(err, "only some of the traces in %s have %s",
				    trace->profile.trace.input.name, trace->event->record.name);
	}
	return true;
}

static bool have_only_markers(struct diff_inputs *inputs, struct error *err)
{
	if (!all_have_event(inputs, NULL, err))
		return false;
	vec_each (trace, inputs)
		if (!event_lacks_stacks(trace->event))
			return false;
	return true;
}

static bool choose_event(struct diff_inputs *inputs, struct error *err)
{
	const struct trace *first = &inputs->at->profile.trace;
	const struct trace_event *event =
		profile_find_event(&inputs->at->profile, inputs->options->event, err);

	if (!event)
		return false;
	if (!inputs->options->event && have_only_markers(inputs, err))
		return true;
	vec_each (other, &first->events)
		if (!inputs->options->event && other->record.name && !event_lacks_stacks(other) &&
		    all_have_event(inputs, other->record.name, err))
			return true;
	return all_have_event(inputs, event->record.name, err) ||
	       fail_within(err, "different events cannot be compared");
}

/* Stacks that only one side took would look like a cost that the other does not have. */
static void check_stacks(struct diff_inputs *inputs, const struct listener *listener)
{
	const struct diff_input *with = NULL, *without = NULL;

	vec_each (trace, inputs)
		if (event_is_marker(trace->event))
			*(trace->event->record.call_graph ? &with : &without) = trace;
	if (!with || !without)
		return;
	vec_each (trace, inputs)
		trace->ignores_samples = true;
	tell_warning(listener, "%s has no stacks for %s, so functions are not compared",
		     without->profile.trace.input.name, with->event->record.name);
}

/* The part of a run that a filter by time leaves. */
static uint64_t filtered_ns(const struct profile *profile, uint64_t start, uint64_t end)
{
	const struct filter *filter = &profile->options->filter;
	uint64_t first = profile->trace.span.first;

	if (end <= start)
		return 0;
	if (!filter->from.is_set && !filter->to.is_set)
		return end - start;
	return filter_duration(filter, (struct time_span){ .first = first, .last = end }) -
	       filter_duration(filter, (struct time_span){ .first = first, .last = start });
}

static uint64_t filtered_run_ns(const struct profile *profile, const struct trace_run *run)
{
	const struct trace *trace = &profile->trace;
	uint64_t ns = 0;

	if (!trace->origins.len)
		return filtered_ns(profile, run->start ?: trace->span.first,
				   run->end ?: trace->span.last);
	vec_each (origin, &trace->origins) {
		struct time_span piece = run_piece(run, origin);

		if (origin_has_run(origin, run - trace->runs.at))
			ns += filtered_ns(profile, piece.first, piece.last);
	}
	return ns;
}

static bool add_run(struct diff_inputs *inputs, struct diff_input *input,
		    const struct trace_run *run)
{
	const struct trace *trace = &input->profile.trace;
	uint64_t ns = filtered_run_ns(&input->profile, run);
	struct diff_run counted = { .start = trace_realtime(trace, run->start ?: trace->span.first),
				    .scale = 1,
				    .host = run->host ?: trace->host.name };

	if (inputs->options->per == PER_SECOND)
		counted.scale = ns ? NS_PER_SECOND / (double)ns : 0;
	return vec_push(&input->runs, inputs->runs[input->side].len) &&
	       vec_push(&inputs->runs[input->side], counted);
}

/* A run on a host that the filter refuses would pass for one that was free. */
static bool is_asked_for(const struct diff_input *input, const struct trace_run *run)
{
	const struct profile *profile = &input->profile;

	return !run->host || filter_takes_host(&profile->options->filter, run->host);
}

/* A run that was broken off costs less than the others for no merit of its own. */
static bool choose_runs(struct diff_inputs *inputs, struct diff_input *input)
{
	const struct trace *trace = &input->profile.trace;
	size_t asked = 0, whole = 0;

	vec_each (run, &trace->runs) {
		asked += is_asked_for(input, run);
		whole += is_asked_for(input, run) && run_is_whole(run);
	}
	if (!whole && inputs->options->per == PER_RUN)
		tell_warning(
			trace->listener, "%s has no run that went to its end%s", trace->input.name,
			event_is_snapshot(input->event) ? "" : "; --per second may suit it better");
	else if (whole < asked && inputs->options->per == PER_RUN)
		tell_warning(trace->listener,
			     "%s: leaving out %zu run%s that did not go to the end",
			     trace->input.name, asked - whole, plural(asked - whole));
	vec_each (run, &trace->runs) {
		bool counts = is_asked_for(input, run) &&
			      (run_is_whole(run) || !whole || inputs->options->per != PER_RUN);

		if (!(counts ? add_run(inputs, input, run) : vec_push(&input->runs, RUN_LEFT_OUT)))
			return false;
	}
	return asked || add_run(inputs, input, trace->runs.at ?: &(struct trace_run){});
}

static void scale_to_shares(struct diff_inputs *inputs)
{
	for (enum side side = OLD; side < SIDES; side++)
		vec_each (run, &inputs->runs[side])
			run->scale = 0;
	vec_each (trace, inputs)
		vec_each (bucket, &trace->profile.buckets)
			if (input_run_of(trace, bucket) != RUN_LEFT_OUT)
				inputs->runs[trace->side].at[input_run_of(trace, bucket)].scale +=
					(double)bucket->cost.weight;
	for (enum side side = OLD; side < SIDES; side++)
		vec_each (run, &inputs->runs[side])
			run->scale = run->scale > 0 ? 100 / run->scale : 0;
}

static bool scale_to_hits(struct diff_inputs *inputs, struct error *err)
{
	const char *name = inputs->options->per_marker;

	vec_each (trace, inputs) {
		const struct marker_summary *summary =
			summaries_find(&trace->profile.markers, name);

		for (size_t i = 0; i < trace->runs.len; i++) {
			if (trace->runs.at[i] == RUN_LEFT_OUT)
				continue;
			if (!summary_of_run(summary, i).hits)
				return fail(
					err,
					"%s has a run with no hit of %s; record with -e cpu-clock -e %s",
					trace->profile.trace.input.name, name, name);
			inputs->runs[trace->side].at[trace->runs.at[i]].scale =
				1 / (double)summary_of_run(summary, i).hits;
		}
	}
	return true;
}

struct run_start {
	int64_t start;
	enum side side;
};

static int compare_turns(const void *left, const void *right)
{
	const struct run_start *a = left, *b = right;

	return COMPARE(a->start, b->start) ?: COMPARE(a->side, b->side);
}

/* The sides must have taken turns, on one machine, at least as often as either has runs. */
static bool find_interleaving(struct diff_inputs *inputs)
{
	size_t fewer = MIN(inputs->runs[OLD].len, inputs->runs[NEW].len), switches = 0;
	AUTO_VEC VEC(struct run_start) turns = {};
	bool done = true;

	for (enum side side = OLD; side < SIDES; side++)
		vec_each (run, &inputs->runs[side])
			done &= vec_push(&turns,
					 (struct run_start){ .start = run->start, .side = side });
	vec_sort(&turns, compare_turns);
	for (size_t i = 1; i < turns.len; i++)
		switches += turns.at[i].side != turns.at[i - 1].side;
	inputs->is_interleaved = fewer > 1 && switches >= fewer;
	for (enum side side = OLD; side < SIDES; side++)
		vec_each (run, &inputs->runs[side])
			inputs->is_interleaved &= streq(run->host, inputs->runs[OLD].at->host);
	return done;
}

/* Whether the last trace is of one recording with any from `first` on. */
static bool has_kin(const struct diff_inputs *inputs, size_t first)
{
	for (size_t i = first; i + 1 < inputs->len; i++)
		if (traces_are_kin(&inputs->at[i].profile.trace, &vec_last(inputs)->profile.trace))
			return true;
	return false;
}

static bool load_trace(struct diff_inputs *inputs, enum side side, const struct strings *paths,
		       const struct read_options *reading, const struct listener *listener,
		       struct error *err)
{
	static const char *const sums[SIDES] = { "the old side", "the new side" };
	struct diff_input *trace = &inputs->at[inputs->len++];
	struct input *input = &trace->profile.trace.input;

	trace->side = side;
	if (!profile_load_all(&trace->profile, paths, reading, listener, err))
		return false;
	input->name = inputs->options->names[side] ?: paths->len > 1 ? sums[side] : input->name;
	return true;
}

/* Files that are pieces of one run must not pass for so many runs, so such a side is merged. */
static bool load_side(struct diff_inputs *inputs, enum side side,
		      const struct read_options *reading, const struct listener *listener,
		      struct error *err)
{
	const struct strings *paths = &inputs->options->traces[side];
	size_t first = inputs->len;
	bool is_merged = reading->filter.hosts.len;

	for (size_t i = 0; i < paths->len && !is_merged; i++) {
		if (!load_trace(inputs, side, &(struct strings){ .at = &paths->at[i], .len = 1 },
				reading, listener, err))
			return false;
		is_merged = has_kin(inputs, first);
	}
	if (!is_merged)
		return true;
	while (inputs->len > first)
		profile_free(&inputs->at[--inputs->len].profile);
	return load_trace(inputs, side, paths, reading, listener, err);
}

static bool is_filtered_out(const struct diff_input *input)
{
	const struct profile *profile = &input->profile;

	vec_each (summary, &profile->markers.by_event)
		if (summary->hits)
			return false;
	/* Blocks outlive the times in which they were made, and stand for no other samples. */
	vec_each (bucket, &profile->buckets) {
		uint32_t event = profile->contexts.at[bucket->context].event;

		if (event_is_heap(input->event) || !event_is_heap(&profile->trace.events.at[event]))
			return false;
	}
	return filter_is_set(&profile->options->filter);
}

const char *inputs_blind_spot(const struct diff_inputs *inputs)
{
	bool passes[SIDES] = {};

	vec_each (input, inputs)
		passes[input->side] |= !is_filtered_out(input);
	if (!passes[NEW])
		return passes[OLD] ? "nothing on the new side passes the filter" :
				     "nothing passes the filter";
	return inputs_are_heaps(inputs) ? inputs_heap_gap(inputs) : NULL;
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
		if (!event_is_heap(input->event) &&
		    !streq(origin->host.cpu_model, trace->host.cpu_model)) {
			tell_warning(
				trace->listener, "the CPU models differ within %s: '%s' and '%s'",
				trace->input.name, trace->host.cpu_model, origin->host.cpu_model);
			break;
		}
	}
	if (is_filtered_out(input))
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
static const char *difference_of(const struct diff_options *options, const struct diff_input *one,
				 const struct diff_input *other)
{
	const struct event_record *a = &one->event->record, *b = &other->event->record;

	if (profile_lacks_kernel_time(&one->profile, one->event) !=
	    profile_lacks_kernel_time(&other->profile, other->event))
		return "has time in the kernel; record both as the same user";
	if ((a->flags ^ b->flags) & EVENT_TRIGGERED)
		return "was switched on and off by markers";
	if (options->by_total && !a->call_graph != !b->call_graph)
		return "has stacks, which --children needs";
	return NULL;
}

/* Of what is missing from the traces, and what differs in how they were recorded. */
static void warn_of_inputs(const struct diff_inputs *inputs, const struct listener *listener)
{
	const struct trace *first = &inputs->at->profile.trace;
	bool told_cpu = false, told_difference = false;

	vec_each (input, inputs) {
		const struct trace *trace = &input->profile.trace;
		bool other_cpu = !inputs_are_heaps(inputs) &&
				 !streq(trace->host.cpu_model, first->host.cpu_model);
		const char *difference = difference_of(inputs->options, inputs->at, input);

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

/* One trace may well have no span that is so slow, but if none has, the question is wrong. */
static bool check_spans(const struct diff_inputs *inputs, struct error *err)
{
	const struct span_filter *asked = &inputs->at->profile.options->filter.span;
	uint64_t kept = 0, longest = 0;

	if (!asked->name)
		return true;
	vec_each (input, inputs) {
		kept += input->profile.spans->kept;
		longest = MAX(longest, input->profile.spans->longest);
		tell_note(input->profile.trace.listener, "%s: %s", input->profile.trace.input.name,
			  say_chosen_spans(&input->profile).text);
	}
	return kept || !asked->has_least ||
	       fail(err, "no span of %s is slower than %s; the slowest took %s", asked->name,
		    say_duration((double)asked->least).text, say_duration((double)longest).text);
}

bool inputs_load(struct diff_inputs *inputs, struct diff_options *options,
		 const struct read_options *reading, const struct listener *listener,
		 struct error *err)
{
	*inputs = (struct diff_inputs){ .options = options };
	inputs->at = calloc(options->traces[OLD].len + MAX(options->traces[NEW].len, 1),
			    sizeof(*inputs->at));
	if (!inputs->at)
		return fail_memory(err);
	if (reading->filter.span.is_compared) {
		if (!load_trace(inputs, OLD, &options->traces[OLD], reading, listener, err) ||
		    !inputs_divide_spans(inputs, err))
			return false;
		warn_of_trace(inputs->at);
		return true;
	}
	if (!load_side(inputs, OLD, reading, listener, err) ||
	    !load_side(inputs, NEW, reading, listener, err) || !choose_event(inputs, err))
		return false;
	if (!check_spans(inputs, err))
		return false;
	if (inputs_are_heaps(inputs) && !inputs_suit_heap(inputs, options, err))
		return false;
	/* Bytes do not depend on the machine's speed, though their rate does. */
	if (options->drift < 0)
		options->drift =
			inputs_are_heaps(inputs) && options->per != PER_SECOND ? 0 : DIFF_DRIFT;
	check_stacks(inputs, listener);
	vec_each (trace, inputs) {
		if (!profile_name(&trace->profile,
				  options->sort == SORT_SRCLINE ? NAMING_LINES : NAMING_FUNCTIONS,
				  err))
			return false;
		if (!choose_runs(inputs, trace))
			return fail_memory(err);
	}
	if (!inputs_add_unseen(inputs))
		return fail_memory(err);
	if (options->per == PER_SHARE)
		scale_to_shares(inputs);
	if (options->per == PER_HIT && !scale_to_hits(inputs, err))
		return false;
	warn_of_inputs(inputs, listener);
	return find_interleaving(inputs) || fail_memory(err);
}
