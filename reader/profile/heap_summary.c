/* Turns the blocks that were followed into the buckets of `peak` and `leak`, and a summary. */
#include "reader/profile/heap_state.h"
#include "reader/profile/interner.h"

static struct tally stack_peak(const struct heap_run *run, const struct heap_stack *stack)
{
	return stack->peaks == run->search.count ? stack->peak : stack->live;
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
