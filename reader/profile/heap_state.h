/* What heap.c keeps as it follows the blocks, and heap_summary.c sums up. */
#pragma once

#include "reader/profile/heap.h"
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

static inline struct range heap_times(const struct heap *heap)
{
	return filter_times(&heap->profile->options->filter, heap->profile->trace.span.first);
}

static inline struct bucket bucket_of(const struct heap_stack *stack, struct cost cost)
{
	return (struct bucket){ .node = stack->node, .context = stack->context, .cost = cost };
}
