#include "reader/profile/heap.h"

#include <math.h>

#include "reader/profile/chosen_spans.h"
#include "reader/profile/heap_state.h"
#include "reader/profile/interner.h"

double heap_error(struct cost cost)
{
	return 1.96 * sqrt(fmax(cost.squares, 0));
}

struct heap *heap_new(struct profile *profile, heap_block_taker *take, void *context)
{
	struct heap *heap = malloc(sizeof(*heap));

	if (heap)
		*heap = (struct heap){ .profile = profile, .take = take, .context = context };
	return heap;
}

void heap_watch(struct heap *heap, heap_watcher *watch, void *context)
{
	heap->watch = watch;
	heap->watch_context = context;
}

void heap_free(struct heap *heap)
{
	if (!heap)
		return;
	vec_each (run, &heap->runs) {
		vec_free(&run->blocks);
		vec_free(&run->restated);
	}
	vec_free(&heap->stacks);
	vec_free(&heap->runs);
	map_free(&heap->stack_index);
	map_free(&heap->run_index);
	map_free(&heap->block_index);
	map_free(&heap->later_processes);
	neighbourhood_free(&heap->neighbours);
	resident_peaks_free(&heap->residents);
	free(heap);
}

static struct heap_stack *stack_to_change(struct heap *heap, const struct heap_run *run,
					  uint32_t index)
{
	struct heap_stack *stack = &heap->stacks.at[index];

	if (stack->peaks != run->search.count)
		stack->peak = stack->live;
	stack->peaks = run->search.count;
	return stack;
}

static void consider_peak(struct heap_run *run, bool is_given)
{
	if (run->is_within_times && peak_consider(&run->search, is_given))
		run->peak_time = run->last_change;
}

/* Before each change. What is live when the filter's times begin is their first moment. */
static void advance(const struct heap *heap, struct heap_run *run, uint64_t time)
{
	if (!run->is_within_times && time >= heap_times(heap).start) {
		run->is_within_times = true;
		run->last_change = MAX(run->last_change, heap_times(heap).start);
		consider_peak(run, true);
	}
}

/* `side` is -1 for the older one, and 1 for the younger. NULL if it is not live. */
static const struct live_block *find_neighbour(const struct heap *heap, const struct heap_run *run,
					       const struct live_block *block, int side)
{
	uint64_t number =
		block->place ? map_get(&heap->neighbours.live, block->place + side, 0) : 0;
	size_t index = number ? map_get(&heap->block_index, run->id, number - 1) : 0;

	return index ? &run->blocks.at[index - 1] : NULL;
}

/* Counts what the block overlaps with its live neighbours, or with a `sign` of -1 takes it back. */
static void meet_neighbours(struct heap *heap, struct heap_run *run, const struct live_block *block,
			    int sign, bool is_leak)
{
	struct heap_stack *stack = stack_to_change(heap, run, block->stack);

	for (int side = -1; side <= 1; side += 2) {
		const struct live_block *other = find_neighbour(heap, run, block, side);
		double overlap;

		if (!other)
			continue;
		overlap = blocks_overlap(cost_of_block(block->weight, block->size),
					 cost_of_block(other->weight, other->size));
		peak_overlap(&run->search, sign * overlap, MAX(block->peaks, other->peaks));
		tally_overlap(&heap->leak, is_leak * overlap);
		if (other->stack == block->stack) {
			tally_overlap(&stack->live, sign * overlap);
			tally_overlap(&stack->leak, is_leak * overlap);
		}
	}
}

static bool end_block(struct heap *heap, struct heap_run *run, size_t index, uint64_t time,
		      enum heap_change fate, struct error *err)
{
	struct live_block block = run->blocks.at[index], moved = *vec_last(&run->blocks);
	struct heap_stack *stack = &heap->stacks.at[block.stack];
	struct heap_block ended = { .bucket = bucket_of(stack,
							cost_of_block(block.weight, block.size)),
				    .birth = block.birth,
				    .end = MAX(time, run->last_change),
				    .fate = fate };
	struct cost cost = ended.bucket.cost;
	bool is_leak = run->is_within_times && (fate == HEAP_LEFT || fate == HEAP_KEPT);
	/* The next piece of a recording knows no neighbours, and must find the same variance. */
	bool may_go_on = fate == HEAP_KEPT && !heap->profile->options->filter.to.is_set;

	/* So the peak of one process is never below its leak. Of many exits, one would be lucky. */
	if (run->is_within_times && (fate == HEAP_KEPT || (fate == HEAP_LEFT && !run->has_exit))) {
		consider_peak(run, true);
		run->has_exit = true;
	}
	meet_neighbours(heap, run, &block, -1, is_leak && !may_go_on);
	cost_remove(&stack_to_change(heap, run, block.stack)->live.cost, cost);
	peak_remove(&run->search, cost, block.peaks);
	run->last_change = ended.end;
	stack->is_wanted |= run->is_within_times;
	if (is_leak) {
		cost_add(block.is_inherited ? &stack->inherited_leak.cost : &stack->leak.cost,
			 cost);
		cost_add(&heap->leak.cost, cost);
	}
	if (fate == HEAP_FREED)
		consider_peak(run, false);
	if (fate == HEAP_FORGOTTEN)
		cost_add(&heap->forgotten, cost);

	if (block.place)
		map_remove(&heap->neighbours.live, block.place, 0);
	map_remove(&heap->block_index, run->id, block.number);
	run->blocks.at[index] = moved;
	if ((index != --run->blocks.len &&
	     !map_put(&heap->block_index, run->id, moved.number, index + 1)) ||
	    (heap->watch && !heap->watch(heap->watch_context, ended.end, &ended.bucket, fate)))
		return fail_memory(err);
	return !heap->take || !run->is_within_times || heap->take(heap->context, &ended, err);
}

static bool end_numbered_block(struct heap *heap, struct heap_run *run, uint64_t number,
			       uint64_t time, enum heap_change fate, struct error *err)
{
	size_t index = map_get(&heap->block_index, run->id, number);

	return !index || end_block(heap, run, index - 1, time, fate, err);
}

/* But for those that a restating has confirmed. */
static bool end_all_blocks(struct heap *heap, struct heap_run *run, uint64_t time,
			   enum heap_change fate, struct error *err)
{
	for (size_t i = 0; run->blocks.at && i < run->blocks.len;) {
		if (run->blocks.at[i].is_restated)
			run->blocks.at[i++].is_restated = false;
		else if (!end_block(heap, run, i, time, fate, err))
			return false;
	}
	return true;
}

static bool add_block(struct heap *heap, struct heap_run *run, struct live_block block,
		      struct error *err)
{
	struct bucket bucket =
		bucket_of(&heap->stacks.at[block.stack], cost_of_block(block.weight, block.size));

	/* A number that is used again tells of an end that was lost. */
	if (!end_numbered_block(heap, run, block.number, block.birth, HEAP_FORGOTTEN, err))
		return false;
	cost_add(&stack_to_change(heap, run, block.stack)->live.cost, bucket.cost);
	peak_add(&run->search, bucket.cost);
	block.peaks = run->search.count;
	meet_neighbours(heap, run, &block, 1, false);
	block.birth = run->last_change = MAX(block.birth, run->last_change);
	return (vec_push(&run->blocks, block) &&
		(!block.place ||
		 map_put(&heap->neighbours.live, block.place, 0, block.number + 1)) &&
		map_put(&heap->block_index, run->id, block.number, run->blocks.len) &&
		(!heap->watch ||
		 heap->watch(heap->watch_context, block.birth, &bucket, HEAP_UNTOLD))) ||
	       fail_memory(err);
}

static bool apply_restating(struct heap *heap, struct heap_run *run, struct error *err)
{
	if (!run->is_restating)
		return true;
	vec_each (block, &run->restated) {
		size_t index = map_get(&heap->block_index, run->id, block->number);
		struct live_block *known = index ? &run->blocks.at[index - 1] : NULL;

		if (known && known->stack == block->stack && known->size == block->size &&
		    known->weight == block->weight)
			known->is_restated = block->is_restated = true;
	}
	if (!end_all_blocks(heap, run, run->restating_time, HEAP_RESTATED, err))
		return false;
	vec_each (block, &run->restated)
		if (!block->is_restated && !add_block(heap, run, *block, err))
			return false;
	run->restated.len = 0;
	run->is_restating = false;
	consider_peak(run, false);
	return true;
}

/* For `alloc`, a block's older neighbour counts even if it is gone. */
static void count_allocation(struct heap *heap, const struct live_block *block, struct cost cost,
			     struct last_sample *last)
{
	struct tally *own = &heap->stacks.at[block->stack].alloc;

	cost_add(&heap->alloc.cost, cost);
	cost_add(&own->cost, cost);
	if (!last)
		return;
	if (last->cost.samples) {
		tally_overlap(&heap->alloc, blocks_overlap(last->cost, cost));
		if (last->stack == block->stack)
			tally_overlap(own, blocks_overlap(last->cost, cost));
	}
	last->stack = block->stack;
	last->cost = cost;
}

/* `bucket` is the block's place, and has no cost if the filter refuses it. */
static bool begin_block(struct heap *heap, struct heap_run *run, const struct sample *sample,
			const struct bucket *bucket, struct error *err)
{
	struct live_block block = { .number = sample->attributes.values[ATTRIBUTE_BLOCK],
				    .size = sample->attributes.values[ATTRIBUTE_SIZE],
				    .birth = sample->time,
				    .weight = sample->weight,
				    .is_inherited = run->is_restating && run->is_inheriting };
	bool is_new = sample_change(sample) == HEAP_ALLOCATED;
	struct last_sample *last = NULL;
	size_t stack;

	heap->has_inherited |= block.is_inherited;
	if (is_new && cost_of_block(block.weight, block.size).squares) {
		last = neighbourhood_advance(&heap->neighbours, sample->thread);
		if (!last)
			return fail_memory(err);
		block.place = last->place;
		if (!bucket->cost.samples)
			last->cost = (struct cost){};
	}
	if (!bucket->cost.samples)
		return true;
	stack = map_intern(&heap->stack_index, bucket->node, bucket->context, &heap->stacks,
			   (struct heap_stack){ .node = bucket->node, .context = bucket->context });
	if (!stack)
		return fail_memory(err);
	block.stack = stack - 1;
	if (is_new && run->is_within_times)
		count_allocation(heap, &block, bucket->cost, last);
	if (run->is_restating)
		return vec_push(&run->restated, block) || fail_memory(err);
	if (!add_block(heap, run, block, err))
		return false;
	consider_peak(run, false);
	return true;
}

static bool apply_change(struct heap *heap, struct heap_run *run, const struct sample *sample,
			 const struct bucket *bucket, struct error *err)
{
	enum heap_change change = sample_change(sample);
	bool is_first = !run->has_begun;

	run->has_begun = true;
	advance(heap, run, sample->time);
	switch (change) {
	case HEAP_ALLOCATED:
	case HEAP_KEPT:
		return begin_block(heap, run, sample, bucket, err);
	case HEAP_RESTATED:
		run->is_restating = true;
		run->is_inheriting = is_first;
		run->restating_time = sample->time;
		return true;
	case HEAP_BROKEN:
		return end_all_blocks(heap, run, sample->time, HEAP_FORGOTTEN, err);
	default:
		return end_numbered_block(heap, run, sample->attributes.values[ATTRIBUTE_BLOCK],
					  sample->time, change ?: HEAP_FORGOTTEN, err);
	}
}

/* A loss is told once it is noticed, and may be of any time since the process's last change. */
static bool pass_later_change(struct heap *heap, struct heap_run *run, const struct sample *sample,
			      struct error *err)
{
	if (map_get(&heap->later_processes, run->id, sample->thread->pid))
		return true;
	if (sample_change(sample) != HEAP_FORGOTTEN)
		return map_put(&heap->later_processes, run->id, sample->thread->pid, 1) ||
		       fail_memory(err);
	advance(heap, run, sample->time);
	return end_numbered_block(heap, run, sample->attributes.values[ATTRIBUTE_BLOCK],
				  heap_times(heap).end, HEAP_FORGOTTEN, err);
}

/* A block that is restated was born earlier, so it counts if it did then, and as it did then. */
static bool is_born_in_spans(const struct heap *heap, const struct heap_run *run,
			     const struct sample *sample)
{
	struct profile *profile = heap->profile;
	const struct live_block *known;
	size_t index;

	if (!profile->spans)
		return true;
	if (sample_change(sample) == HEAP_ALLOCATED)
		return !profile_span_filter(profile) ||
		       chosen_spans_hold(profile->spans, sample->thread, sample->time,
					 &profile->trace.events.at[sample->event]);
	index = map_get(&heap->block_index, run->id, sample->attributes.values[ATTRIBUTE_BLOCK]);
	known = index ? &run->blocks.at[index - 1] : NULL;
	if (known && known->size != sample->attributes.values[ATTRIBUTE_SIZE])
		known = NULL;
	/* It is pooled already, so this cannot fail. */
	interner_set_field(
		profile,
		known ? profile->contexts.at[heap->stacks.at[known->stack].context].field : NULL);
	return known || !profile_span_filter(profile);
}

bool heap_place_sample(struct heap *heap, const struct sample *sample, struct bucket *bucket,
		       struct error *err)
{
	struct profile *profile = heap->profile;
	enum heap_change change = sample_change(sample);
	struct cost cost = cost_of_block(sample->weight, sample->attributes.values[ATTRIBUTE_SIZE]);
	size_t index = map_intern(&heap->run_index, sample->thread->run, 0, &heap->runs,
				  (struct heap_run){ .id = sample->thread->run });
	struct heap_run *run = index ? &heap->runs.at[index - 1] : NULL;
	struct range times = heap_times(heap);
	struct sample plain = *sample;

	*bucket = (struct bucket){ .node = NO_NODE };
	if (!run)
		return fail_memory(err);
	if (change != HEAP_KEPT && !apply_restating(heap, run, err))
		return false;
	if (cost.squares)
		heap->stride = MAX(heap->stride, cost.weight);
	if ((change == HEAP_ALLOCATED || change == HEAP_KEPT) && sample->time < times.end &&
	    profile_takes_maker(profile, sample) && is_born_in_spans(heap, run, sample))
		bucket->cost = cost;
	/* Each block would have a context of its own. */
	plain.attributes = (struct attributes){};
	plain.event = (profile->trace.heap_events[HEAP_EVENT_ALLOC] ?: sample->event + 1) - 1;
	if (!intern_sample(profile, &plain, bucket))
		return fail_memory(err);
	if (sample->time >= times.end ? !pass_later_change(heap, run, sample, err) :
					!apply_change(heap, run, sample, bucket, err))
		return false;
	if (event_is_snapshot(&profile->trace.events.at[sample->event]) ||
	    sample->time < times.start)
		bucket->cost = (struct cost){};
	return true;
}

bool heap_take_record(struct heap *heap, const struct record *record, struct error *err)
{
	return record->type != RECORD_RESIDENT ||
	       resident_peaks_add(&heap->residents, record, heap_times(heap)) || fail_memory(err);
}

bool heap_finish(struct heap *heap, struct error *err)
{
	const struct trace *trace = &heap->profile->trace;

	vec_each (run, &heap->runs) {
		uint64_t end = run->id < trace->runs.len ? trace->runs.at[run->id].end : 0;

		if (!apply_restating(heap, run, err))
			return false;
		run->end_time =
			MIN(MAX(end ?: trace->span.last, run->last_change), heap_times(heap).end);
		advance(heap, run, run->end_time);
		if (!end_all_blocks(heap, run, run->end_time, HEAP_KEPT, err))
			return false;
	}
	return true;
}
