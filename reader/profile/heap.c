#include "reader/profile/heap.h"

#include <math.h>

#include "reader/profile/interner.h"

/*
 * The blocks of one node and context. A new peak copies nothing: `peak` is set aside only when
 * `live` first changes after it.
 */
struct heap_stack {
	uint32_t node, context;
	bool is_wanted; /* it had a block within the filter's times */
	struct cost live, peak, leak;
	uint64_t peaks; /* the run's, when that was done */
};

struct live_block {
	uint64_t number, birth, weight, size;
	uint32_t stack;
};

struct heap_run {
	uint64_t id;
	VEC(struct live_block) blocks;
	struct cost live;
	uint64_t last_change;
	uint64_t peaks; /* how often a moment has been the best so far */
	uint64_t peak_bytes, peak_time, end_time;
};

struct heap_process {
	uint64_t run, pid, peak_bytes;
};

struct heap {
	struct profile *profile;
	heap_block_taker *take;
	heap_watcher *watch;
	void *context, *watch_context;
	VEC(struct heap_stack) stacks;
	VEC(struct heap_run) runs;
	VEC(struct heap_process) processes;
	struct map stack_index, run_index, block_index, process_index; /* each plus 1 */
	struct cost forgotten;
	uint64_t stride;
	bool is_damaged; /* and the blocks are yet to be forgotten */
	uint64_t damage_time;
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

static bool tell_watcher(const struct heap *heap, const struct live_block *block, uint64_t time,
			 enum heap_change fate)
{
	const struct heap_stack *stack = &heap->stacks.at[block->stack];

	return !heap->watch ||
	       heap->watch(heap->watch_context, time,
			   &(struct bucket){ .node = stack->node,
					     .context = stack->context,
					     .cost = cost_of_block(block->weight, block->size) },
			   fate);
}

void heap_free(struct heap *heap)
{
	if (!heap)
		return;
	vec_each (run, &heap->runs)
		vec_free(&run->blocks);
	vec_free(&heap->stacks);
	vec_free(&heap->runs);
	vec_free(&heap->processes);
	map_free(&heap->stack_index);
	map_free(&heap->run_index);
	map_free(&heap->block_index);
	map_free(&heap->process_index);
	free(heap);
}

static struct range heap_times(const struct heap *heap)
{
	return filter_times(&heap->profile->options->filter, heap->profile->trace.span.first);
}

static void cost_remove(struct cost *sum, struct cost part)
{
	/* Rounding must leave nothing of an empty sum. */
	if (sum->samples == part.samples)
		part = *sum;
	sum->samples -= part.samples;
	sum->weight -= part.weight;
	sum->squares -= part.squares;
	sum->calls -= part.calls;
}

static struct cost stack_peak(const struct heap_run *run, const struct heap_stack *stack)
{
	return stack->peaks == run->peaks ? stack->peak : stack->live;
}

static struct heap_stack *stack_to_change(struct heap *heap, const struct heap_run *run,
					  uint32_t index)
{
	struct heap_stack *stack = &heap->stacks.at[index];

	stack->peak = stack_peak(run, stack);
	stack->peaks = run->peaks;
	return stack;
}

/* The heap has been as it is since its last change, and is about to shrink at `time`. */
static void consider_peak(const struct heap *heap, struct heap_run *run, uint64_t time)
{
	uint64_t from = heap_times(heap).start;

	if (run->live.weight <= run->peak_bytes || time < from)
		return;
	run->peaks++;
	run->peak_bytes = run->live.weight;
	run->peak_time = MAX(run->last_change, from);
}

static bool end_block(struct heap *heap, struct heap_run *run, size_t index, uint64_t time,
		      enum heap_change fate, struct error *err)
{
	struct live_block block = run->blocks.at[index], moved = *vec_last(&run->blocks);
	struct cost cost = cost_of_block(block.weight, block.size);
	bool is_wanted = time >= heap_times(heap).start;
	struct heap_stack *stack;

	consider_peak(heap, run, time);
	stack = stack_to_change(heap, run, block.stack);
	stack->is_wanted |= is_wanted;
	cost_remove(&stack->live, cost);
	cost_remove(&run->live, cost);
	run->last_change = time;
	if (is_wanted && (fate == HEAP_LEFT || fate == HEAP_KEPT))
		cost_add(&stack->leak, cost);
	if (fate == HEAP_FORGOTTEN)
		cost_add(&heap->forgotten, cost);

	map_remove(&heap->block_index, run->id, block.number);
	run->blocks.at[index] = moved;
	if (index != --run->blocks.len &&
	    !map_put(&heap->block_index, run->id, moved.number, index + 1))
		return fail_memory(err);
	if (!tell_watcher(heap, &block, time, fate))
		return fail_memory(err);
	return !heap->take || !is_wanted ||
	       heap->take(heap->context,
			  &(struct heap_block){ .bucket = { .node = stack->node,
							    .context = stack->context,
							    .cost = cost },
						.number = block.number,
						.size = block.size,
						.birth = block.birth,
						.end = MAX(time, block.birth),
						.fate = fate },
			  err);
}

static bool end_all_blocks(struct heap *heap, struct heap_run *run, uint64_t time,
			   enum heap_change fate, struct error *err)
{
	while (run->blocks.len)
		if (!end_block(heap, run, run->blocks.len - 1, time, fate, err))
			return false;
	return true;
}

static bool add_block(struct heap *heap, struct heap_run *run, struct live_block block,
		      const struct bucket *bucket)
{
	size_t stack =
		map_intern(&heap->stack_index, bucket->node, bucket->context, &heap->stacks,
			   (struct heap_stack){ .node = bucket->node, .context = bucket->context });

	if (!stack)
		return false;
	block.stack = stack - 1;
	cost_add(&stack_to_change(heap, run, block.stack)->live, bucket->cost);
	cost_add(&run->live, bucket->cost);
	run->last_change = block.birth;
	return tell_watcher(heap, &block, block.birth, HEAP_UNTOLD) &&
	       vec_push(&run->blocks, block) &&
	       map_put(&heap->block_index, run->id, block.number, run->blocks.len);
}

static struct heap_run *find_run(struct heap *heap, uint64_t id)
{
	size_t index =
		map_intern(&heap->run_index, id, 0, &heap->runs, (struct heap_run){ .id = id });

	return index ? &heap->runs.at[index - 1] : NULL;
}

/* Applies what the sample says of the blocks that are live. */
static bool end_blocks(struct heap *heap, struct heap_run *run, const struct sample *sample,
		       enum heap_change change, uint64_t number, struct error *err)
{
	size_t index;

	if (change == HEAP_RESTATED)
		return end_all_blocks(heap, run, sample->time, change, err);
	index = map_get(&heap->block_index, run->id, number);
	/* A number that is used again tells of an end that was lost. */
	if (change != HEAP_FREED && change != HEAP_LEFT)
		change = HEAP_FORGOTTEN;
	return !index || end_block(heap, run, index - 1, sample->time, change, err);
}

bool heap_place_sample(struct heap *heap, const struct sample *sample, struct bucket *bucket,
		       struct error *err)
{
	struct profile *profile = heap->profile;
	const struct trace_event *event = &profile->trace.events.at[sample->event];
	enum heap_change change = sample_change(event, sample);
	struct live_block block = { .number = sample_attribute(event, sample, ATTRIBUTE_BLOCK),
				    .size = sample_attribute(event, sample, ATTRIBUTE_SIZE),
				    .birth = sample->time,
				    .weight = sample->weight };
	struct heap_run *run = find_run(heap, sample->thread->run);
	struct range times = heap_times(heap);
	struct sample plain = *sample;

	*bucket = (struct bucket){ .node = NO_NODE };
	if (!run)
		return fail_memory(err);
	if (block.size && block.weight > block.size)
		heap->stride = MAX(heap->stride, block.weight);
	if (sample->time < times.end) {
		if (!end_blocks(heap, run, sample, change, block.number, err))
			return false;
		if ((change == HEAP_ALLOCATED || change == HEAP_KEPT) &&
		    profile_takes_maker(profile, sample))
			bucket->cost = cost_of_block(block.weight, block.size);
	}
	/* Each block would have a context of its own. */
	plain.attributes = (struct attributes){};
	plain.event = (trace_heap_event(&profile->trace, HEAP_EVENT_ALLOC) ?: event)->record.id;
	if (!intern_sample(profile, &plain, bucket) ||
	    (bucket->cost.samples && !add_block(heap, run, block, bucket)))
		return fail_memory(err);
	if (event->heap != HEAP_EVENT_ALLOC || sample->time < times.start)
		bucket->cost = (struct cost){};
	return true;
}

bool heap_take_record(struct heap *heap, const struct record *record, struct error *err)
{
	const struct resident_record *resident = &record->resident;
	struct range times = heap_times(heap);
	struct heap_process *process;
	size_t index;

	if (record->type != RECORD_RESIDENT || !range_holds(times, record->time))
		return true;
	index = map_intern(&heap->process_index, resident->run, resident->pid, &heap->processes,
			   (struct heap_process){ .run = resident->run, .pid = resident->pid });
	if (!index)
		return fail_memory(err);
	process = &heap->processes.at[index - 1];
	/* The kernel's peak may have been before the filter's times. */
	process->peak_bytes =
		MAX(process->peak_bytes, times.start > heap->profile->trace.span.first ?
						 resident->bytes :
						 resident->peak_bytes);
	return true;
}

void heap_take_damage(struct heap *heap, const struct damage *damage)
{
	if (heap->is_damaged || !damage->loses_samples)
		return;
	heap->is_damaged = true;
	heap->damage_time = damage->span.first;
}

/* Damage that nothing follows is where the trace ends, and the heap is known up to there. */
bool heap_take_chunk(struct heap *heap, struct error *err)
{
	if (!heap->is_damaged)
		return true;
	heap->is_damaged = false;
	if (heap->damage_time >= heap_times(heap).end)
		return true;
	vec_each (run, &heap->runs)
		if (!end_all_blocks(heap, run, MAX(heap->damage_time, run->last_change),
				    HEAP_FORGOTTEN, err))
			return false;
	return true;
}

bool heap_finish(struct heap *heap, struct error *err)
{
	const struct trace *trace = &heap->profile->trace;

	vec_each (run, &heap->runs) {
		uint64_t end = run->id < trace->runs.len ? trace->runs.at[run->id].end : 0;

		run->end_time =
			MIN(MAX(end ?: trace->span.last, run->last_change), heap_times(heap).end);
		if (!end_all_blocks(heap, run, run->end_time, HEAP_KEPT, err))
			return false;
	}
	return true;
}

static bool add_bucket(struct profile *profile, enum heap_event kind,
		       const struct heap_stack *stack, struct cost cost, uint64_t time)
{
	const struct trace_event *event = trace_heap_event(&profile->trace, kind);
	struct heap_moment moment = {
		.time = time,
		.bucket = { .node = stack->node, .context = stack->context, .cost = cost }
	};

	return !event || !cost.samples ||
	       (intern_as_event(profile, event, &moment.bucket.context) &&
		vec_push(&profile->heap_summary.moments, moment));
}

static void sum_up_processes(const struct heap *heap, const struct map *comms)
{
	const struct filter *filter = &heap->profile->options->filter;
	struct heap_summary *summary = &heap->profile->heap_summary;
	bool takes_all =
		!filter->pids.len && !filter->tids.len && !filter->comms.len && !filter->hosts.len;

	summary->processes = comms->len;
	vec_each (process, &heap->processes) {
		const char *comm = map_get_pointer(comms, process->run, process->pid);

		/* Of equals, the one that has a pid. */
		if ((!comm && !takes_all) ||
		    process->peak_bytes + !!process->pid <= summary->rss_bytes)
			continue;
		summary->rss_bytes = process->peak_bytes;
		summary->rss_pid = process->pid;
		summary->rss_comm = comm;
	}
}

bool heap_summarize(const struct heap *heap, struct error *err)
{
	struct profile *profile = heap->profile;
	struct heap_summary *summary = &profile->heap_summary;
	AUTO(map_free) struct map comms = {};
	uint64_t largest = 0;

	summary->stride = heap->stride;
	summary->forgotten = heap->forgotten;
	vec_each (run, &heap->runs) {
		summary->runs += !!run->peaks;
		summary->end_time = MAX(summary->end_time, run->end_time);
		if (run->peak_bytes > largest)
			summary->peak_time = run->peak_time;
		largest = MAX(largest, run->peak_bytes);
	}
	vec_each (stack, &heap->stacks) {
		struct thread_record thread = profile->contexts.at[stack->context].thread;
		const struct heap_run *run =
			&heap->runs.at[map_get(&heap->run_index, thread.run, 0) - 1];

		if (((thread.tid == thread.pid || !map_get(&comms, thread.run, thread.pid)) &&
		     !map_put_pointer(&comms, thread.run, thread.pid, thread.comm)) ||
		    !add_bucket(profile, HEAP_EVENT_PEAK, stack, stack_peak(run, stack),
				run->peak_time) ||
		    !add_bucket(profile, HEAP_EVENT_LEAK, stack, stack->leak, run->end_time))
			return fail_memory(err);
		if (stack->is_wanted &&
		    !vec_push(&summary->stacks,
			      (struct bucket){ .node = stack->node, .context = stack->context }))
			return fail_memory(err);
	}
	sum_up_processes(heap, &comms);
	return true;
}
