#include "reader/views/diff/comparison.h"

bool measure_init(struct measure *measure, const struct diff_inputs *inputs, struct arena *arena)
{
	for (enum side side = OLD; side < SIDES; side++)
		measure->costs[side] = arena_alloc(arena, inputs->runs[side].len * sizeof(double));
	return measure->costs[OLD] && measure->costs[NEW];
}

bool comparison_give_costs(struct comparison *comparison, struct diff_row *row)
{
	return measure_init(&row->measure, &comparison->inputs, &comparison->pairing.strings.arena);
}

/* Describes the row, and gives the second half of its key. The first is its name or its pair. */
static uint64_t describe_row(struct comparison *comparison, const struct input_cursor *cursor,
			     const struct inline_frame *frame, struct diff_row *row,
			     uint64_t *first)
{
	const struct diff_input *trace = cursor->trace;
	const struct function_pair *pair = &comparison->pairing.pairs.at[pair_of(trace, frame)];
	struct pool *strings = &comparison->pairing.strings;
	enum sort_key by = comparison->options->sort;

	*row = (struct diff_row){ .name = pair->name, .pair = pair, .dso = pair->dso };
	*first = (uintptr_t)pair;
	if (by == SORT_DSO && pair->dso) {
		*row = (struct diff_row){ .name = pair->dso->name, .dso = pair->dso };
		*first = (uintptr_t)pair->dso;
	} else if (by == SORT_COMM) {
		const char *comm = pool_string(
			strings,
			trace->profile.contexts.at[cursor->stack.bucket->context].thread.comm);

		*row = (struct diff_row){ .name = comm == comparison->old_comm ?
							  comparison->new_comm :
							  comm };
		*first = (uintptr_t)row->name;
	} else if (by == SORT_SRCLINE && pair->dso && pair->dso->has_lines[OLD] &&
		   pair->dso->has_lines[NEW]) {
		return pairing_line(&comparison->pairing, trace, frame);
	}
	return 0;
}

/* The row that a frame counts to, which is made if it is new. NULL when out of memory. */
static struct diff_row *find_row(struct comparison *comparison, const struct input_cursor *cursor,
				 const struct inline_frame *frame)
{
	struct diff_row row;
	uint64_t key, line = describe_row(comparison, cursor, frame, &row, &key);
	size_t known = map_get(&comparison->by_key, key, line);

	if (known)
		return &comparison->rows.at[known - 1];
	if (line)
		row.name = arena_printf(&comparison->pairing.strings.arena, "%s:%u",
					path_base(frame->place.file), (unsigned)line);
	if (!row.name || !comparison_give_costs(comparison, &row) ||
	    !vec_push(&comparison->rows, row) ||
	    !map_put(&comparison->by_key, key, line, comparison->rows.len))
		return NULL;
	return vec_last(&comparison->rows);
}

/* If each side has one command that the other lacks, it was renamed. */
static bool pair_comms(struct comparison *comparison)
{
	AUTO(map_free) struct map comms = {};
	struct map_entry *left[SIDES] = { NULL };
	size_t counts[SIDES] = {};

	vec_each (trace, &comparison->inputs) {
		vec_each (context, &trace->profile.contexts) {
			const char *comm =
				pool_string(&comparison->pairing.strings, context->thread.comm);

			if (streq(context->thread.comm, UNSEEN_NAME))
				continue;
			if (!comm || !map_put_pointer(&comms, (uintptr_t)comm, trace->side, comm))
				return false;
		}
	}
	map_each (entry, &comms) {
		if (!map_get(&comms, entry->a, !entry->b)) {
			left[entry->b] = entry;
			counts[entry->b]++;
		}
	}
	if (counts[OLD] == 1 && counts[NEW] == 1) {
		comparison->old_comm = left[OLD]->value.pointer;
		comparison->new_comm = left[NEW]->value.pointer;
	}
	return true;
}

/* `worth` is what a byte adds to the side's mean. */
static void charge_blocks(struct block_sums *blocks, struct cost cost, double worth, bool is_shared)
{
	double variance = cost.squares * worth * worth;

	blocks->bytes += (double)cost.weight;
	blocks->calls += cost.calls;
	blocks->variance += variance;
	blocks->shared_variance += is_shared ? variance : 0;
}

void measure_charge(struct measure *measure, const struct input_cursor *cursor)
{
	const struct diff_inputs *inputs = cursor->inputs;
	const struct diff_input *trace = cursor->trace;
	const struct bucket *bucket = cursor->stack.bucket;
	const struct context *context = &trace->profile.contexts.at[bucket->context];
	static const enum weight_kind kinds[STATE_COUNT] = {
		[STATE_BLOCKED] = WEIGHT_BLOCKED, [STATE_READY] = WEIGHT_READY
	};
	struct moments *weights = &measure->weights[trace->side][kinds[context_state(context)]];
	uint32_t run = input_run_of(trace, bucket);
	double scale = inputs->runs[trace->side].at[run].scale;

	measure->samples[trace->side] += bucket->cost.samples;
	measure->costs[trace->side][run] += (double)bucket->cost.weight * scale;
	if (event_is_heap(trace->event)) {
		charge_blocks(&measure->blocks[trace->side], bucket->cost,
			      scale / (double)inputs->runs[trace->side].len,
			      trace->continues_other &&
				      context->attributes.values[ATTRIBUTE_CHANGE] == HEAP_KEPT);
		return;
	}
	weights->count += (double)bucket->cost.samples;
	weights->sum += (double)bucket->cost.weight;
	weights->squares += bucket->cost.squares;
	if (trace->erratic.at[bucket - trace->profile.buckets.at])
		measure->erratic[trace->side] += input_mean_cost(inputs, trace, bucket);
	measure->is_unseen |= trace->unseen_node && bucket->node == trace->unseen_node;
}

bool comparison_each_row(struct comparison *comparison, row_visitor *visit, void *context)
{
	AUTO(input_cursor_free) struct input_cursor cursor = { .inputs = &comparison->inputs };
	const struct stack_cursor *stack = &cursor.stack;
	bool by_total = comparison->options->by_total;

	vec_each (row, &comparison->rows)
		row->last_stack = 0;
	while (pairing_next_stack(&comparison->pairing, &cursor)) {
		size_t end = by_total ? stack->frames.len : stack->self + 1;

		if (!visit(context, &comparison->total, &cursor, 0))
			return false;
		for (size_t i = by_total ? 0 : stack->self; i < end; i++) {
			struct diff_row *row = find_row(comparison, &cursor, stack->frames.at[i]);

			if (!row || (stack_is_new_to(&row->last_stack, (uintptr_t)stack->bucket) &&
				     !visit(context, row, &cursor, i)))
				return false;
		}
	}
	return !stack->failed;
}

static bool charge_row(void *context, struct diff_row *row, const struct input_cursor *cursor,
		       size_t depth)
{
	(void)context, (void)depth;
	measure_charge(&row->measure, cursor);
	return true;
}

static bool exceeds_gate(const struct comparison *comparison, const struct diff_row *row)
{
	return verdict_is_worse(row->measure.verdict) &&
	       100 * row->measure.change > comparison->options->fail_over;
}

/* Two peaks of nearly one height have other rows, and either may be the higher by chance. */
static bool has_raised_peak(const struct comparison *comparison, const struct diff_row *row)
{
	const struct measure *total = &comparison->total.measure;

	return 2 * row_growth(&comparison->total) >= row_growth(row) &&
	       (total->low > 0 || 100 * total->change > comparison->options->fail_over);
}

/* Work that has only moved must not fail a program: not a faster one, nor one with a new name. */
static void apply_gate(struct comparison *comparison)
{
	struct diff_row *total = &comparison->total;
	double matters = comparison->options->fail_share / 100 * total->measure.mean[OLD], gone = 0;
	bool is_peak = inputs_are_of(&comparison->inputs, HEAP_EVENT_PEAK);
	bool fails = total->fails_gate = exceeds_gate(comparison, total);

	vec_each (row, &comparison->rows)
		gone += row->measure.verdict == VERDICT_GONE ? row->measure.mean[OLD] : 0;
	vec_each (row, &comparison->rows) {
		row->fails_gate =
			exceeds_gate(comparison, row) && row_growth(row) >= matters &&
			total->measure.verdict != VERDICT_FASTER &&
			(row->measure.verdict != VERDICT_NEW || row_growth(row) >= 2 * gone) &&
			(!is_peak || has_raised_peak(comparison, row));
		fails |= row->fails_gate;
	}
	vec_each (row, &comparison->markers) {
		row->fails_gate =
			row->marker_measure == MEASURE_SPAN_MEAN && exceeds_gate(comparison, row);
		fails |= row->fails_gate;
	}
	comparison->blind_spot = inputs_blind_spot(&comparison->inputs);
	comparison->gate = fails		  ? GATE_FAILED :
			   comparison->blind_spot ? GATE_UNDECIDED :
						    GATE_PASSED;
}

struct experiment comparison_experiment(const struct comparison *comparison)
{
	const struct diff_inputs *inputs = &comparison->inputs;
	struct experiment experiment = {
		.runs = { inputs->runs[OLD].len, inputs->runs[NEW].len },
		.is_interleaved = inputs->is_interleaved,
		.drift = comparison->options->drift / 100,
		.threshold = comparison->options->threshold / 100,
		.has_intervals = event_has_intervals(inputs->at->event),
		.doubts = { inputs_doubts(inputs, OLD), inputs_doubts(inputs, NEW) },
	};

	if (inputs->spans)
		inputs_describe_spans(inputs, &experiment);
	else if (inputs_are_heaps(inputs))
		inputs_describe_heap(inputs, &experiment);
	return experiment;
}

/* The whole of a heap is surer than the sum of its stacks says. */
static void narrow_total(const struct diff_inputs *inputs, struct measure *total)
{
	vec_each (input, inputs) {
		double *variance = &total->blocks[input->side].variance, scale = 0;
		size_t runs = inputs->runs[input->side].len;

		vec_each (run, &inputs->runs[input->side])
			scale = MAX(scale, run->scale / (double)runs);
		if (total->samples[input->side] == input->event->cost.samples)
			*variance = MIN(*variance, input->event->cost.squares * scale * scale);
	}
}

bool comparison_fill(struct comparison *comparison)
{
	const struct diff_options *options = comparison->options;
	struct diff_inputs *inputs = &comparison->inputs;
	struct experiment experiment = comparison_experiment(comparison);

	if (!pairing_make(&comparison->pairing, inputs) || !pair_comms(comparison) ||
	    !comparison_give_costs(comparison, &comparison->total) ||
	    !comparison_each_row(comparison, charge_row, NULL))
		return false;
	if (inputs_are_heaps(inputs) && !inputs->spans)
		narrow_total(inputs, &comparison->total.measure);
	for (enum side side = OLD; side < SIDES; side++)
		vec_each (run, &inputs->runs[side])
			comparison->total.measure.costs[side][run - inputs->runs[side].at] -=
				(double)run->excess * run->scale;
	if (!stats_judge(&experiment, &comparison->total.measure,
			 (struct measure *)comparison->rows.at, comparison->rows.len,
			 sizeof(struct diff_row)))
		return false;
	/* Shares add up to the whole, whatever the runs were like. */
	if (options->per == PER_SHARE)
		comparison->total.measure =
			(struct measure){ .mean = { 100, 100 }, .verdict = VERDICT_SAME };
	if (!inputs->spans && !comparison_add_markers(comparison, experiment))
		return false;
	if (options->fail_over >= 0)
		apply_gate(comparison);
	return true;
}
