#include "reader/profile/heap.h"

#include <math.h>

#include "reader/profile/interner.h"
#include "reader/profile/peak.h"
#include "reader/profile/resident.h"

/*
 * The blocks of one node and context. A new peak copies nothing: `peak` is set aside only when
 * `live` first changes after it.
 */
struct heap_stack {
	uint32_t node, context;
	bool is_wanted; /* it had a block within the filter's times */
	struct tally alloc, live, peak;
	uint64_t peaks; /* the run's count of them, when that was done */
	struct tally leak, inherited_leak;
};

struct live_block {
	uint64_t number, birth, weight, size;
	uint64_t peaks; /* the run's count of them at its birth */
	uint64_t place; /* among its neighbours, or 0 */
	uint32_t stack;
	bool is_inherited; /* it was live when the trace began */
	bool is_restated;
};

struct heap_run {
	uint64_t id;
	VEC(struct live_block) blocks;
	struct peak_search search;
	uint64_t last_change, peak_time, end_time;
	bool has_begun, is_within_times, has_exit;

	/* A restating is applied whole, so that the blocks that it confirms live on. */
	bool is_restating, is_inheriting;
	uint64_t restating_time;
	VEC(struct live_block) restated;
};

struct heap {
	struct profile *profile;
	heap_block_taker *take;
	heap_watcher *watch;
	void *context, *watch_context;
	VEC(struct heap_stack) stacks;
	VEC(struct heap_run) runs;
	struct map stack_index, run_index, block_index; /* each plus 1 */
	struct map later_processes; /* that have changed their heap after the filter's times */
	struct resident_peaks residents;
	struct neighbourhood neighbours;
	struct tally alloc, leak; /* of all stacks, so with the neighbours that differ in theirs */
	struct cost forgotten;
	uint64_t stride;
	bool has_inherited;
};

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

static struct range heap_times(const struct heap *heap)
{
	return filter_times(&heap->profile->options->filter, heap->profile->trace.span.first);
}

static struct bucket bucket_of(const struct heap_stack *stack, struct cost cost)
{
	return (struct bucket){ .node = stack->node, .context = stack->context, .cost = cost };
}

static struct tally stack_peak(const struct heap_run *run, const struct heap_stack *stack)
{
	return stack->peaks == run->search.count ? stack->peak : stack->live;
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
	    profile_takes_maker(profile, sample))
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

/* `change` tells inherited blocks from the others. */
static bool add_moment(struct profile *profile, enum heap_event kind, enum heap_change change,
		       struct heap_moment moment)
{
	struct context context = profile->contexts.at[moment.bucket.context];
	struct trace_event *event;

	if (!profile->trace.heap_events[kind] || !moment.bucket.cost.samples)
		return true;
	context.event = profile->trace.heap_events[kind] - 1;
	attributes_put(&context.attributes, ATTRIBUTE_CHANGE, change);
	event = &profile->trace.events.at[context.event];
	cost_add(&event->cost, moment.bucket.cost);
	event->ends[context.is_cut ? STACK_CUT_OTHER : STACK_WHOLE] += moment.bucket.cost.samples;
	return intern_context_copy(profile, context, &moment.bucket.context) &&
	       intern_cost(profile, &moment.bucket) &&
	       vec_push(&profile->heap_summary.moments, moment);
}

static bool add_moments(const struct heap *heap, const struct heap_stack *stack, uint64_t run_id)
{
	const struct heap_run *run = &heap->runs.at[map_get(&heap->run_index, run_id, 0) - 1];
	struct heap_moment peak = { .time = run->peak_time,
				    .bucket = bucket_of(stack, peak_cost(&run->search,
									 stack_peak(run, stack))) };
	struct heap_moment leak = { .time = run->end_time,
				    .bucket = bucket_of(stack, tally_cost(stack->leak)) };
	struct heap_moment inherited = { .time = run->end_time,
					 .bucket = bucket_of(stack, stack->inherited_leak.cost) };

	return add_moment(heap->profile, HEAP_EVENT_PEAK, HEAP_ALLOCATED, peak) &&
	       add_moment(heap->profile, HEAP_EVENT_LEAK, HEAP_ALLOCATED, leak) &&
	       add_moment(heap->profile, HEAP_EVENT_LEAK, HEAP_KEPT, inherited);
}

static void sum_up_runs(const struct heap *heap, struct heap_summary *summary)
{
	uint64_t largest = 0;

	vec_each (run, &heap->runs) {
		summary->runs += !!run->search.count;
		summary->end_time = MAX(summary->end_time, run->end_time);
		cost_add(&summary->highest, run->search.highest);
		if (run->search.best.cost.weight > largest)
			summary->peak_time = run->peak_time;
		largest = MAX(largest, run->search.best.cost.weight);
	}
}

/* The buckets of `alloc` were filled sample by sample. */
static void narrow_allocations(const struct heap *heap)
{
	vec_each (bucket, &heap->profile->buckets) {
		size_t index = map_get(&heap->stack_index, bucket->node, bucket->context);

		if (index && heap->stacks.at[index - 1].alloc.cost.samples == bucket->cost.samples)
			bucket->cost.squares = tally_cost(heap->stacks.at[index - 1].alloc).squares;
	}
}

/* An event is surer than the sum of its buckets says. */
static void narrow_events(const struct heap *heap)
{
	struct cost wholes[HEAP_EVENT_COUNT] = { [HEAP_EVENT_ALLOC] = tally_cost(heap->alloc),
						 [HEAP_EVENT_LEAK] = tally_cost(heap->leak) };

	vec_each (run, &heap->runs)
		cost_add(&wholes[HEAP_EVENT_PEAK], peak_cost(&run->search, run->search.best));
	vec_each (event, &heap->profile->trace.events)
		if (event_is_heap(event) && event->cost.samples == wholes[event->heap].samples)
			event->cost.squares = MIN(event->cost.squares, wholes[event->heap].squares);
}

bool heap_summarize(const struct heap *heap, struct error *err)
{
	struct profile *profile = heap->profile;
	const struct trace_event *alloc = trace_heap_event(&profile->trace, HEAP_EVENT_ALLOC);
	struct heap_summary *summary = &profile->heap_summary;
	AUTO(map_free) struct map comms = {};

	vec_each (event, &profile->trace.events) {
		if (alloc && event_is_snapshot(event)) {
			event->lost = alloc->lost;
			event->record.call_graph = alloc->record.call_graph;
		}
	}
	if (heap->stride)
		narrow_allocations(heap);
	vec_each (stack, &heap->stacks) {
		struct thread_record thread = profile->contexts.at[stack->context].thread;

		if (!stack->is_wanted)
			continue;
		if (((thread.tid == thread.pid || !map_get(&comms, thread.run, thread.pid)) &&
		     !map_put_pointer(&comms, thread.run, thread.pid, thread.comm)) ||
		    !add_moments(heap, stack, thread.run) ||
		    !vec_push(&summary->stacks, bucket_of(stack, (struct cost){})))
			return fail_memory(err);
	}
	narrow_events(heap);
	sum_up_runs(heap, summary);
	summary->has_inherited = heap->has_inherited;
	summary->stride = heap->stride;
	summary->forgotten = heap->forgotten;
	summary->processes = comms.len;
	resident_peaks_choose(
		&heap->residents, &comms,
		heap->has_inherited || heap_times(heap).start > profile->trace.span.first, profile);
	return true;
}
