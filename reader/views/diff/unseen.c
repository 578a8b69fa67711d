/* Makes the samples of each run add up to its CPU time, and finds the costs that are erratic. */
#include "reader/profile/gaps.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"
#include "reader/views/diff/inputs.h"

static const struct trace_event *clock_of(const struct diff_input *input)
{
	return event_clock(&input->profile.trace, input->event);
}

static struct diff_run *run_at(struct diff_inputs *inputs, const struct diff_input *input,
			       size_t index)
{
	uint32_t place = index < input->runs.len ? input->runs.at[index] : RUN_LEFT_OUT;

	return place == RUN_LEFT_OUT ? NULL : &inputs->runs[input->side].at[place];
}

/* It is of whole runs, and one side's samples must not be held against the other's CPU time. */
static bool knows_cpu_time(struct diff_inputs *inputs)
{
	vec_each (input, inputs) {
		const struct trace *trace = &input->profile.trace;
		struct filter within_runs = input->profile.options->filter;

		within_runs.hosts.len = 0;
		if (!clock_of(input) || !trace->runs.len || filter_is_set(&within_runs))
			return false;
		vec_each (run, &trace->runs)
			if (run_at(inputs, input, run - trace->runs.at) && !run->cpu.total_ns)
				return false;
	}
	return true;
}

uint32_t input_add_named_stack(struct diff_input *input, const char *name)
{
	struct profile *profile = &input->profile;
	struct function *function =
		arena_copy(&profile->trace.strings.arena, profile->cut.function, sizeof(*function));
	struct inline_frame frame = { .function = function,
				      .place = PLACE_UNKNOWN,
				      .site = profile->sites.len };
	struct site site = { .first_frame = profile->frames.len, .frame_count = 1 };

	if (!function || !vec_extend(&profile->nodes, NO_NODE + 1))
		return NO_NODE;
	function->index = profile->functions.len;
	function->name = function->label = name;
	if (!vec_push(&profile->functions, function) || !vec_push(&profile->frames, frame) ||
	    !vec_push(&profile->sites, site) ||
	    !vec_push(&profile->nodes, (struct stack_node){ .site = frame.site }))
		return NO_NODE;
	return profile->nodes.len - 1;
}

/* It errs as the samples that it lacks would, and less than half of one is only rounding. */
static bool add_unseen_bucket(struct diff_input *input, size_t run, uint64_t ns, bool is_erratic)
{
	struct profile *profile = &input->profile;
	const struct trace_event *clock = clock_of(input);
	uint64_t period = clock_usual_weight(clock);
	struct context context = { .thread = { .comm = UNSEEN_NAME, .run = run },
				   .event = clock->record.id,
				   .attributes = event_attributes(clock, (struct attributes){}) };
	struct bucket bucket = { .node = input->unseen_node,
				 .context = profile->contexts.len,
				 .cost = { .samples = (ns + period / 2) / period,
					   .weight = ns,
					   .squares = (double)ns * (double)period } };

	return !bucket.cost.samples ||
	       (vec_push(&profile->contexts, context) && vec_push(&profile->buckets, bucket) &&
		vec_push(&input->erratic, is_erratic));
}

/*
 * What a run cost. Samples beyond its CPU time are of time that the host stole, or else of tasks
 * whose time the recorder did not learn.
 */
static uint64_t true_cost(const struct cpu_time *cpu, uint64_t flags, uint64_t sampled)
{
	uint64_t wanted = flags & EVENT_KERNEL_DENIED ? 0 : flags;
	uint64_t spent = cpu_time_visible(cpu, wanted), error = cpu_time_error(cpu, wanted);
	uint64_t most = MAX(spent + error, sampled - MIN(sampled, cpu->stolen_ns));

	return MIN(MAX(sampled, spent - MIN(spent, error)), most);
}

static bool complete_run(struct diff_input *input, size_t index, struct diff_run *counted)
{
	const struct trace_run *run = &input->profile.trace.runs.at[index];
	uint64_t flags = run_event_flags(run, clock_of(input)), sampled = counted->sampled;
	uint64_t cost = true_cost(&run->cpu, flags, sampled), unseen = cost - MIN(cost, sampled);
	uint64_t hidden = flags & EVENT_KERNEL_DENIED ? MIN(unseen, run->cpu.system_ns) : 0;
	uint64_t error = hidden ? cpu_time_error(&run->cpu, flags) : 0;

	counted->missed = MAX(counted->lost, unseen - MIN(unseen, hidden + error));
	counted->excess = sampled - MIN(sampled, cost);
	return add_unseen_bucket(input, index, unseen - hidden, false) &&
	       add_unseen_bucket(input, index, hidden, true);
}

static bool complete_trace(struct diff_inputs *inputs, struct diff_input *input)
{
	if (!(input->unseen_node = input_add_named_stack(input, UNSEEN_NAME)))
		return false;
	for (size_t i = 0; i < input->runs.len; i++)
		if (run_at(inputs, input, i) && !complete_run(input, i, run_at(inputs, input, i)))
			return false;
	return true;
}

/* Losses are counted for a whole trace, so each run gets an equal part. */
static void sum_runs(struct diff_inputs *inputs, const struct diff_input *input)
{
	const struct trace *trace = &input->profile.trace;
	const struct trace_event *event = clock_of(input) ?: input->event;
	uint64_t worth = event->cost.weight / MAX(event->cost.samples, 1);

	vec_each (run, &trace->runs) {
		struct diff_run *counted = run_at(inputs, input, run - trace->runs.at);

		if (!counted)
			continue;
		counted->missed = counted->lost = event->lost * worth / trace->runs.len;
		counted->stolen = clock_of(input) ? run->cpu.stolen_ns : 0;
	}
	vec_each (bucket, &input->profile.buckets) {
		const struct context *context = &input->profile.contexts.at[bucket->context];
		struct diff_run *run = run_at(inputs, input, context->thread.run);

		if (run && input_run_of(input, bucket) != RUN_LEFT_OUT &&
		    context_state(context) <= STATE_RUNNING)
			run->sampled += bucket->cost.weight;
	}
}

/* A fresh page costs next to nothing or very much, as the kernel or the host has one ready. */
static bool is_paging(const struct profile *profile, const struct site *site)
{
	const char *name;

	if (site->binary->record.kind != OBJECT_KERNEL || !site->frame_count)
		return false;
	name = profile->frames.at[site->first_frame].function->name;
	return streq(name, "handle_mm_fault") || streq(name, "get_page_from_freelist");
}

static bool mark_erratic(struct diff_input *input)
{
	const struct profile *profile = &input->profile;
	AUTO(arena_free) struct arena arena = {};
	bool *pages = arena_alloc(&arena, (profile->nodes.len + 1) * sizeof(*pages));

	if (!pages)
		return false;
	for (size_t i = NO_NODE + 1; i < profile->nodes.len; i++)
		pages[i] = pages[profile->nodes.at[i].parent] ||
			   is_paging(profile, &profile->sites.at[profile->nodes.at[i].site]);
	vec_each (bucket, &profile->buckets)
		input->erratic.at[bucket - profile->buckets.at] =
			pages[bucket->node] ||
			context_state(&profile->contexts.at[bucket->context]) == STATE_READY;
	return true;
}

bool inputs_add_unseen(struct diff_inputs *inputs)
{
	/* Several runs show by their spread what is erratic. */
	bool has_lone_run = MIN(inputs->runs[OLD].len, inputs->runs[NEW].len) == 1;
	bool is_known = knows_cpu_time(inputs);

	vec_each (input, inputs) {
		sum_runs(inputs, input);
		if (!vec_extend(&input->erratic, input->profile.buckets.len) ||
		    (has_lone_run && !mark_erratic(input)) ||
		    (is_known && !complete_trace(inputs, input)))
			return false;
	}
	return true;
}

/* The means of a side's runs, in the unit that is compared. */
struct side_means {
	double sampled, missed, lost, stolen;
};

static struct side_means means_of(const struct diff_inputs *inputs, enum side side)
{
	struct side_means means = {};

	vec_each (run, &inputs->runs[side]) {
		double scale = run->scale / (double)inputs->runs[side].len;

		means.sampled += scale * (double)run->sampled;
		means.missed += scale * (double)run->missed;
		means.lost += scale * (double)run->lost;
		means.stolen += scale * (double)run->stolen;
	}
	return means;
}

struct doubts inputs_doubts(const struct diff_inputs *inputs, enum side side)
{
	struct side_means own = means_of(inputs, side), other = means_of(inputs, !side);
	/* Interleaved runs meet the same theft, and their spread shows what they do not share. */
	double stolen = inputs->is_interleaved ? 0 : other.stolen;
	double missed = MAX(own.missed - other.missed, 0);

	return (struct doubts){
		.total = stolen + (inputs->at->unseen_node ? 0 : missed),
		.sampled = stolen + missed,
		.unseen = stolen + MAX(own.sampled - other.sampled, other.lost),
	};
}
