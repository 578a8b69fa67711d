#include "reader/views/export/html_stacks.h"

#include "reader/profile/aggregate.h"
#include "reader/trace/runs.h"

#define MOST_NODES 2000000
#define MOST_CELLS 500000
#define MOST_SLICES 500000
#define FEWEST_SLICES 100
#define FIRST_RARE_SHARE 1e-6

void stacks_free(struct page_stacks *stacks)
{
	call_tree_free(&stacks->calls);
	vec_free(&stacks->all);
	vec_free(&stacks->threads);
	vec_free(&stacks->comms);
	map_free(&stacks->by_thread);
	map_free(&stacks->by_comm);
	map_free(&stacks->by_bucket);
	map_free(&stacks->by_block);
	map_free(&stacks->equal_blocks);
}

/* `thread->comm` is from the trace's pool, as a mark's is. */
bool stacks_thread(struct page_stacks *stacks, const struct thread_record *thread, uint32_t *index)
{
	uint64_t who = thread->run << 32 | (uint32_t)thread->tid;
	struct page_thread new = { .record = *thread,
				   .host = trace_host_of(&stacks->profile->trace, thread->run) };

	*index =
		map_intern(&stacks->by_thread, who, (uintptr_t)thread->comm, &stacks->threads, new);
	return (*index)--;
}

static bool step_to_comm(struct page_stacks *stacks, const char *comm, uint32_t *node)
{
	uint32_t number = map_intern(&stacks->by_comm, (uintptr_t)comm, 0, &stacks->comms, comm);

	return number &&
	       call_tree_step(&stacks->calls, node, stacks->profile->functions.len + number);
}

/* Adds to an equal stack if there is one. `number` is its index plus 1. */
static bool merge(struct page_stacks *stacks, struct map *equal, struct page_stack stack,
		  uint32_t *number)
{
	uint64_t what = (uint64_t)stack.node << 32 | stack.self;
	uint64_t whose = (uint64_t)stack.thread << 32 | stack.event;

	*number = map_get(equal, what, whose);
	if (!*number)
		return vec_push(&stacks->all, stack) &&
		       map_put(equal, what, whose, *number = stacks->all.len);
	stacks->all.at[*number - 1].samples += stack.samples;
	stacks->all.at[*number - 1].share += stack.share;
	return true;
}

static bool make_stack(struct page_stacks *stacks, const struct stack_cursor *cursor,
		       struct page_stack *stack)
{
	struct profile *profile = stacks->profile;
	const struct bucket *bucket = cursor->bucket;
	const struct context *context = &profile->contexts.at[bucket->context];
	const struct trace_event *event = &profile->trace.events.at[context->event];
	struct thread_record thread = context->thread;

	*stack = (struct page_stack){
		.node = CALL_ROOT,
		.event = context->event,
		.self = cursor->frames.at[cursor->self]->function->index,
		.samples = event_is_snapshot(event) ? 1 : bucket->cost.samples,
		.share = percent_of(bucket->cost.weight, event->cost.weight) / 100,
	};
	thread.comm = pool_string(&profile->trace.strings, thread.comm);
	if (!thread.comm || !stacks_thread(stacks, &thread, &stack->thread) ||
	    !step_to_comm(stacks, thread.comm, &stack->node))
		return false;
	for (size_t i = cursor->frames.len; i--;)
		if (!call_tree_step(&stacks->calls, &stack->node,
				    cursor->frames.at[i]->function->index))
			return false;
	return true;
}

static bool add_bucket(struct page_stacks *stacks, struct map *equal,
		       const struct stack_cursor *cursor)
{
	struct page_stack stack;
	uint32_t number;

	return make_stack(stacks, cursor, &stack) && merge(stacks, equal, stack, &number) &&
	       map_put(&stacks->by_bucket, cursor->bucket->node, cursor->bucket->context, number);
}

/* A block that was made before the trace or the filter's times may have a stack of its own. */
static bool make_block_stack(struct page_stacks *stacks, const struct bucket *block,
			     struct page_stack *stack)
{
	size_t known = map_get(&stacks->by_bucket, block->node, block->context);
	AUTO(stack_cursor_free) struct stack_cursor cursor = { .bucket = block };

	if (known)
		*stack = stacks->all.at[known - 1];
	else if (!profile_expand(stacks->profile, block, &cursor.frames) ||
		 !make_stack(stacks, &cursor, stack))
		return false;
	stack->event = LIVE_ID;
	return true;
}

bool stacks_of_block(struct page_stacks *stacks, const struct bucket *block, uint32_t *index)
{
	struct page_stack stack;

	*index = map_get(&stacks->by_block, block->node, block->context);
	if (!*index && !(make_block_stack(stacks, block, &stack) &&
			 merge(stacks, &stacks->equal_blocks, stack, index) &&
			 map_put(&stacks->by_block, block->node, block->context, *index)))
		return false;
	--*index;
	return true;
}

/* It also leaves room for a timeline, however coarse. */
static bool is_small_enough(const struct page_stacks *stacks)
{
	uint64_t cells = 0;

	vec_each (stack, &stacks->all)
		cells += MIN(stack->samples, FEWEST_SLICES);
	return stacks->calls.nodes.len <= MOST_NODES && cells <= MOST_CELLS;
}

struct fate {
	double share;
	uint32_t node; /* in the new tree: its own, or that of its nearest caller that is kept */
	bool is_rare;
};

static bool keep_common_paths(struct page_stacks *stacks, const struct page_stacks *old,
			      struct fate *fates)
{
	const struct call_node *nodes = old->calls.nodes.at;
	uint32_t rare = stacks->profile->functions.len;

	vec_each (stack, &old->all)
		fates[stack->node].share += stack->share;
	for (size_t i = old->calls.nodes.len; --i;)
		fates[nodes[i].parent].share += fates[i].share;
	for (size_t i = CALL_ROOT + 1; i < old->calls.nodes.len; i++) {
		const struct fate *parent = &fates[nodes[i].parent];

		fates[i].node = parent->node;
		fates[i].is_rare =
			nodes[i].parent != CALL_ROOT && (parent->is_rare || nodes[i].key == rare ||
							 fates[i].share < stacks->rare_share);
		if (!fates[i].is_rare &&
		    !call_tree_step(&stacks->calls, &fates[i].node, nodes[i].key))
			return false;
	}
	return true;
}

/* A rare path keeps its two ends, so that self costs stay exact. */
static bool thin(struct page_stacks *stacks)
{
	AUTO(stacks_free) struct page_stacks old = { .calls = stacks->calls };
	AUTO(arena_free) struct arena arena = {};
	struct fate *fates = arena_alloc(&arena, old.calls.nodes.len * sizeof(*fates));
	AUTO_VEC struct indices numbers = {};
	AUTO(map_free) struct map equal = {};

	old.all = stacks->all;
	stacks->all = (__typeof__(stacks->all)){};
	if (!call_tree_init(&stacks->calls) || !fates || !vec_extend(&numbers, old.all.len) ||
	    !keep_common_paths(stacks, &old, fates))
		return false;
	for (size_t i = 0; i < numbers.len; i++) {
		struct page_stack stack = old.all.at[i];
		const struct fate *fate = &fates[stack.node];

		stack.node = fate->node;
		if (fate->is_rare &&
		    (!call_tree_step(&stacks->calls, &stack.node, stacks->profile->functions.len) ||
		     !call_tree_step(&stacks->calls, &stack.node, stack.self)))
			return false;
		if (!merge(stacks, &equal, stack, &numbers.at[i]))
			return false;
	}
	map_each (entry, &stacks->by_bucket)
		/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): each is of an old stack. */
		entry->value.number = numbers.at[entry->value.number - 1];
	return true;
}

static bool add_buckets(struct page_stacks *stacks, const struct trace_event *event)
{
	AUTO(stack_cursor_free)
	struct stack_cursor cursor = { .profile = stacks->profile, .event = event };
	AUTO(map_free) struct map equal = {};

	while (stack_cursor_next(&cursor))
		if (!add_bucket(stacks, &equal, &cursor))
			return false;
	return !cursor.failed;
}

bool stacks_gather(struct page_stacks *stacks, struct profile *profile,
		   const struct trace_event *event)
{
	*stacks = (struct page_stacks){ .profile = profile };
	if (!call_tree_init(&stacks->calls) || !add_buckets(stacks, event))
		return false;
	/* Beyond a hundredth, it is the number of threads that makes the page large. */
	while (!is_small_enough(stacks) && stacks->rare_share < 0.01) {
		stacks->rare_share = stacks->rare_share ? 2 * stacks->rare_share : FIRST_RARE_SHARE;
		if (!thin(stacks))
			return false;
	}
	return true;
}

/* Widths go 1, 5, 10, 50: round numbers, each a multiple of the one before. */
static unsigned next_factor(uint64_t slice)
{
	while (slice % 10 == 0)
		slice /= 10;
	return slice == 1 ? 5 : 2;
}

void cells_init(struct cells *cells, uint64_t duration)
{
	*cells = (struct cells){ .duration = duration, .slice = 1 };
	while (duration / cells->slice > MOST_SLICES)
		cells->slice *= next_factor(cells->slice);
}

static bool merge_cell(struct cells *cells, struct cell cell)
{
	uint64_t slices = (uint64_t)cell.first << 32 | cell.last;
	size_t known = map_get(&cells->by_place, cell.stack, slices);

	if (!known)
		return vec_push(&cells->all, cell) &&
		       map_put(&cells->by_place, cell.stack, slices, cells->all.len);
	cells->all.at[known - 1].samples += cell.samples;
	cells->all.at[known - 1].weight += cell.weight;
	return true;
}

/* In place, as no cell moves to a later index. */
static bool widen(struct cells *cells)
{
	unsigned factor = next_factor(cells->slice);
	size_t count = cells->all.len;

	cells->slice *= factor;
	cells->are_widened = true;
	cells->all.len = 0;
	map_free(&cells->by_place);
	for (size_t i = 0; i < count; i++) {
		struct cell cell = cells->all.at[i];

		cell.first /= factor;
		cell.last /= factor;
		if (!merge_cell(cells, cell))
			return false;
	}
	return true;
}

bool cells_add(struct cells *cells, uint32_t stack, struct range times, struct cost cost)
{
	while (cells->all.len >= MOST_CELLS && cells->duration / cells->slice > FEWEST_SLICES)
		if (!widen(cells))
			return false;
	return merge_cell(cells, (struct cell){ .stack = stack,
						.first = times.start / cells->slice,
						.last = times.end / cells->slice,
						.samples = cost.samples,
						.weight = cost.weight });
}

void cells_free(struct cells *cells)
{
	vec_free(&cells->all);
	map_free(&cells->by_place);
}
