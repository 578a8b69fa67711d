#include "reader/profile/chains.h"

#include "reader/profile/aggregate.h"
#include "reader/profile/latency.h"
#include "reader/profile/libraries.h"
#include "reader/profile/naming.h"
#include "reader/profile/wakeups.h"

/* Wakers that are followed from one wait. Those of a convoy count, though they make no new link. */
#define LONGEST_CHAIN 48
/* That are shown with a function. */
#define RUNNING_CALLERS 2
#define WAITING_CALLERS 1

enum lead_flag {
	LEAD_GUESSED = 1,
	LEAD_LAST = 2, /* its waits are not followed */
	LEAD_FLAGS = 4,
};

/*
 * The number of waits that are behind a thread changes here. A thousand workers that wait for one
 * thread so take one pass over what it did, and not a thousand.
 */
struct lead_edge {
	uint64_t lead; /* the thread, times LEAD_FLAGS, and flags */
	uint64_t time;
	int32_t change;
};

struct lead_edges {
	struct lead_edge *at;
	size_t len, cap;
};

struct link_work {
	struct lead_edges edges;
	uint32_t name; /* an index of the builder's */
	uint32_t depth;
};

struct chain_builder {
	struct chains *chains;
	struct profile whole; /* if there is a filter: the trace without it */
	struct read_options whole_options;
	struct activity filtered, unfiltered;
	const struct activity *activity; /* in which wakers are followed */
	VEC(struct link_work) work;	 /* by node */
	VEC(struct chain_link) names;
	struct map name_by_text, name_by_stint, text_pairs;
	struct frame_list stack;
};

void chains_free(struct chains *chains)
{
	call_tree_free(&chains->tree);
	vec_free(&chains->links);
	pool_free(&chains->strings);
}

static void chain_builder_free(struct chain_builder *builder)
{
	activity_free(&builder->filtered);
	activity_free(&builder->unfiltered);
	if (builder->whole.options)
		profile_free(&builder->whole);
	vec_each (work, &builder->work)
		vec_free(&work->edges);
	vec_free(&builder->work);
	vec_free(&builder->names);
	map_free(&builder->name_by_text);
	map_free(&builder->name_by_stint);
	map_free(&builder->text_pairs);
	vec_free(&builder->stack);
}

/* These give an index of the names plus 1, or 0 when out of memory. */
static uint32_t name_link(struct chain_builder *builder, struct chain_link link)
{
	struct pool *strings = &builder->chains->strings;
	uint64_t rest;

	link.comm = pool_string(strings, link.comm ?: "");
	link.function = pool_string(strings, link.function ?: "");
	link.lock = pool_string(strings, link.lock ?: "");
	rest = map_number(&builder->text_pairs, (uintptr_t)link.comm, (uintptr_t)link.lock);
	if (!link.comm || !link.function || !link.lock || !rest)
		return 0;
	rest = rest << 3 | link.kind << 1 | link.is_guessed;
	return map_intern(&builder->name_by_text, (uintptr_t)link.function, rest, &builder->names,
			  link);
}

static uint32_t name_end(struct chain_builder *builder, const char *text)
{
	return name_link(builder, (struct chain_link){ .kind = LINK_END, .function = text });
}

/* The function, after the nearest of the program's own that called it: "snapshot > copy". */
static void describe_calls(struct buffer *out, const struct frame_list *stack, size_t depth,
			   size_t callers)
{
	size_t caller = depth + 1;

	while (caller < stack->len && stack->at[caller]->function->is_system)
		caller++;
	/* The outermost frame is the thread's entry, or stands for those that were cut. */
	if (callers && caller + 1 < stack->len) {
		describe_calls(out, stack, caller, callers - 1);
		buffer_printf(out, " > ");
	}
	buffer_printf(out, "%s", stack->at[depth]->function->label);
}

static uint32_t name_sampled(struct chain_builder *builder, const struct profile *profile,
			     const struct stint *stint, bool is_guessed)
{
	static const enum link_kind kinds[STATE_COUNT] = { [STATE_RUNNING] = LINK_RUNNING,
							   [STATE_BLOCKED] = LINK_BLOCKED,
							   [STATE_READY] = LINK_READY };
	struct bucket bucket = { .node = stint->node, .context = stint->context };
	const struct context *context = &profile->contexts.at[stint->context];
	const struct lock *lock = stint_lock(profile, stint);
	uint64_t rest = (uint64_t)stint->node << 1 | is_guessed;
	uint32_t name = map_get(&builder->name_by_stint, (uintptr_t)context, rest);
	struct chain_link link = { .kind = kinds[stint->state],
				   .is_guessed = is_guessed,
				   .comm = context->thread.comm,
				   .is_for_child = lock && lock->kind == LOCK_CHILD,
				   .lock = lock ? lock->name : NULL };
	AUTO(buffer_free) struct buffer calls = {};
	size_t depth;

	if (name)
		return name;
	if (!profile_expand(profile, &bucket, &builder->stack))
		return 0;
	depth = stack_own_depth(&builder->stack);
	if (depth == builder->stack.len)
		depth = bucket_self_depth(profile, &bucket, &builder->stack);
	if (stint->state != STATE_READY || stint->node != NO_NODE)
		describe_calls(&calls, &builder->stack, depth,
			       stint->state == STATE_BLOCKED ? WAITING_CALLERS : RUNNING_CALLERS);
	link.function = buffer_text(&calls);
	name = calls.failed ? 0 : name_link(builder, link);
	return name && map_put(&builder->name_by_stint, (uintptr_t)context, rest, name) ? name : 0;
}

static uint32_t name_unsampled(struct chain_builder *builder, const struct thread_activity *thread,
			       bool is_guessed)
{
	return name_link(builder, (struct chain_link){ .kind = LINK_END,
						       .is_guessed = is_guessed,
						       .comm = thread->thread.comm,
						       .function = UNSAMPLED_NAME });
}

/* Moves `node` to its child of that name, which gets the time. */
static bool add_time(struct chain_builder *builder, uint32_t *node, uint32_t name, uint64_t ns)
{
	struct chains *chains = builder->chains;
	struct link_work work = { .name = name, .depth = builder->work.at[*node].depth + 1 };

	if (!name || !call_tree_step(&chains->tree, node, name))
		return false;
	if (*node == chains->links.len && (!vec_push(&chains->links, builder->names.at[name - 1]) ||
					   !vec_push(&builder->work, work)))
		return false;
	chains->links.at[*node].ns += ns;
	return true;
}

/* So many waits, all during the range, that are summed in one node. */
struct chain_claim {
	uint32_t node;
	struct range range;
	int32_t count;
};

static uint64_t claim_ns(struct chain_claim claim)
{
	return (claim.range.end - claim.range.start) * (uint64_t)claim.count;
}

static struct chain_claim claim_within(struct chain_claim claim, uint64_t start, uint64_t end)
{
	claim.range = range_common(claim.range, (struct range){ .start = start, .end = end });
	return claim;
}

static bool add_leaf(struct chain_builder *builder, struct chain_claim claim, uint32_t name)
{
	return add_time(builder, &claim.node, name, claim_ns(claim));
}

static bool add_lead(struct chain_builder *builder, struct chain_claim claim, uint32_t thread,
		     unsigned flags)
{
	struct lead_edges *edges = &builder->work.at[claim.node].edges;
	uint64_t lead = (uint64_t)thread * LEAD_FLAGS + flags;

	return !claim_ns(claim) || (vec_push(edges, (struct lead_edge){ .lead = lead,
									.time = claim.range.start,
									.change = claim.count }) &&
				    vec_push(edges, (struct lead_edge){ .lead = lead,
									.time = claim.range.end,
									.change = -claim.count }));
}

/* The claim is of the wait's own node. */
static bool follow_wait(struct chain_builder *builder, struct chain_claim claim,
			const struct stint *wait)
{
	const struct waker *told = stint_waker(builder->activity->profile, wait);
	unsigned flags = wait->is_waker_guessed ? LEAD_GUESSED : 0;
	const struct stint *outlasting;
	uint64_t last;

	if (wait->waker == NO_THREAD || wait->is_waker_doubtful)
		return add_leaf(builder, claim,
				name_end(builder, told && told->kind ? told->name : "[unknown]"));
	outlasting = stint_outlasting(&builder->activity->threads.at[wait->waker], wait);
	last = outlasting ? outlasting->range.start : UINT64_MAX;
	return add_lead(builder, claim_within(claim, 0, last), wait->waker, flags) &&
	       add_lead(builder, claim_within(claim, last, UINT64_MAX), wait->waker,
			flags | LEAD_LAST);
}

static bool follow_stint(struct chain_builder *builder, struct chain_claim claim,
			 const struct thread_activity *thread, const struct stint *stint,
			 unsigned flags)
{
	bool is_guessed = flags & LEAD_GUESSED;
	uint32_t name;

	if (stint->context == NO_CONTEXT)
		return add_leaf(builder, claim, name_unsampled(builder, thread, is_guessed));
	name = name_sampled(builder, builder->activity->profile, stint, is_guessed);
	if (stint->state != STATE_BLOCKED || (flags & LEAD_LAST))
		return add_leaf(builder, claim, name);
	/* In a convoy the waker had been waiting in the same place, which is no news. */
	return (name == builder->work.at[claim.node].name ||
		add_time(builder, &claim.node, name, claim_ns(claim))) &&
	       follow_wait(builder, claim, stint);
}

static bool follow_lead(struct chain_builder *builder, struct chain_claim claim, uint64_t lead)
{
	const struct thread_activity *thread = &builder->activity->threads.at[lead / LEAD_FLAGS];
	unsigned flags = lead % LEAD_FLAGS;
	uint64_t rest;

	/* Until it was started, the wait was for the thread that would start it. */
	if (thread->parent != NO_THREAD) {
		if (!add_lead(builder, claim_within(claim, 0, thread->life.start), thread->parent,
			      flags))
			return false;
		claim = claim_within(claim, thread->life.start, UINT64_MAX);
	}
	rest = claim_ns(claim);
	for (size_t i = MAX(ranges_rank(&thread->stints, claim.range.start), 1) - 1;
	     i < thread->stints.len && thread->stints.at[i].range.start < claim.range.end; i++) {
		const struct stint *stint = &thread->stints.at[i];
		struct chain_claim part = claim_within(claim, stint->range.start, stint->range.end);

		rest -= claim_ns(part);
		if (claim_ns(part) && !follow_stint(builder, part, thread, stint, flags))
			return false;
	}
	return !rest || add_time(builder, &claim.node,
				 name_unsampled(builder, thread, flags & LEAD_GUESSED), rest);
}

static int compare_edges(const void *left, const void *right)
{
	const struct lead_edge *a = left, *b = right;

	return COMPARE(a->lead, b->lead) ?: COMPARE(a->time, b->time);
}

/* Takes one step along all chains that have come to a node. */
static bool follow_leads(struct chain_builder *builder, uint32_t node)
{
	AUTO_VEC struct lead_edges edges = builder->work.at[node].edges;
	bool is_too_long = builder->work.at[node].depth >= LONGEST_CHAIN;
	struct chain_claim claim = { .node = node };

	builder->work.at[node].edges = (struct lead_edges){};
	vec_sort(&edges, compare_edges);
	vec_each (edge, &edges) {
		claim.range = (struct range){ .start = claim.range.end, .end = edge->time };
		if (claim.count && claim.range.start < claim.range.end &&
		    !(is_too_long ? add_leaf(builder, claim, name_end(builder, "[and so on]")) :
				    follow_lead(builder, claim, edge->lead)))
			return false;
		claim.count += edge->change;
	}
	builder->work.at[node].depth++;
	return true;
}

static bool is_selected(struct chain_builder *builder, const struct grouping *grouping,
			const struct stint *wait, bool *selected)
{
	if (!profile_expand(grouping->profile,
			    &(struct bucket){ .node = wait->node, .context = wait->context },
			    &builder->stack))
		return false;
	*selected = false;
	vec_each (frame, &builder->stack)
		*selected |= grouping->selected[(*frame)->function->index];
	return true;
}

/* The filter may have cut a wait short, and so it is looked up among those that are whole. */
static bool add_top(struct chain_builder *builder, const struct thread_record *thread,
		    const struct stint *wait)
{
	const struct activity *all = builder->activity;
	uint32_t index = activity_find(all, thread->run, thread->tid, wait->range.end - 1);
	const struct stint *whole = index == NO_THREAD ? NULL :
							 ranges_find(&all->threads.at[index].stints,
								     wait->range.end - 1);
	struct chain_claim claim = { .node = CALL_ROOT, .range = wait->range, .count = 1 };

	builder->chains->links.at[CALL_ROOT].ns += claim_ns(claim);
	if (!add_time(builder, &claim.node,
		      name_sampled(builder, builder->filtered.profile, wait, false),
		      claim_ns(claim)))
		return false;
	return whole && whole->state == STATE_BLOCKED ?
		       follow_wait(builder, claim, whole) :
		       add_leaf(builder, claim, name_end(builder, "[unknown]"));
}

static bool add_tops(struct chain_builder *builder, const struct grouping *grouping)
{
	bool selects_all = true, selected = true;

	for (size_t i = 0; i < grouping->profile->functions.len; i++)
		selects_all &= grouping->selected[i];
	vec_each (thread, &builder->filtered.threads)
		vec_each (wait, &thread->stints)
			if (wait->state == STATE_BLOCKED &&
			    ((!selects_all && !is_selected(builder, grouping, wait, &selected)) ||
			     (selected && !add_top(builder, &thread->thread, wait))))
				return false;
	return true;
}

static int compare_links(const void *left, const void *right, void *context)
{
	const struct chain_link *links = context;
	const struct chain_link *a = &links[*(const uint32_t *)left],
				*b = &links[*(const uint32_t *)right];

	return COMPARE(b->ns, a->ns) ?: strcmp(a->function, b->function) ?: COMPARE(a, b);
}

static bool link_siblings(struct chains *chains)
{
	struct call_node *nodes = chains->tree.nodes.at;
	AUTO_VEC struct indices order = {};

	for (size_t i = 0; i < chains->links.len; i++) {
		nodes[i].first_child = CALL_ROOT;
		if (i != CALL_ROOT && !vec_push(&order, i))
			return false;
	}
	vec_sort_with(&order, compare_links, chains->links.at);
	while (order.len) {
		uint32_t node = order.at[--order.len];

		nodes[node].next_sibling = nodes[nodes[node].parent].first_child;
		nodes[nodes[node].parent].first_child = node;
	}
	return true;
}

/* A compiler's time is spread over functions of which none is above the limit. */
static bool gather_small_work(struct chains *chains, double percent_limit)
{
	AUTO(map_free) struct map firsts = {};

	for (uint32_t node = CALL_ROOT + 1; node < chains->links.len; node++) {
		struct chain_link *link = &chains->links.at[node];
		uint32_t parent = chains->tree.nodes.at[node].parent, first;

		if (link->kind != LINK_RUNNING ||
		    percent_of(link->ns, chains->links.at[CALL_ROOT].ns) >= percent_limit)
			continue;
		first = map_get(&firsts, parent, (uintptr_t)link->comm);
		if (first) {
			chains->links.at[first].function = "[other code]";
			chains->links.at[first].is_guessed |= link->is_guessed;
			chains->links.at[first].ns += link->ns;
			link->ns = 0;
		} else if (!map_put(&firsts, parent, (uintptr_t)link->comm, node)) {
			return false;
		}
	}
	return true;
}

/* A node's parent comes before it, and so has given it all its time by its turn. */
static bool grow(struct chain_builder *builder, const struct grouping *grouping,
		 double percent_limit)
{
	struct chains *chains = builder->chains;

	if (!call_tree_init(&chains->tree) || !vec_extend(&chains->links, CALL_ROOT + 1) ||
	    !vec_extend(&builder->work, CALL_ROOT + 1) || !add_tops(builder, grouping))
		return false;
	for (uint32_t node = CALL_ROOT + 1; node < chains->links.len; node++) {
		if (percent_of(chains->links.at[node].ns, chains->links.at[CALL_ROOT].ns) <
		    percent_limit)
			vec_free(&builder->work.at[node].edges);
		while (builder->work.at[node].edges.len)
			if (!follow_leads(builder, node))
				return false;
	}
	return gather_small_work(chains, percent_limit) && link_siblings(chains);
}

/* The filter says whose waits are of interest, and their wakers are as a rule other threads. */
static bool load_unfiltered(struct chain_builder *builder, const struct profile *profile,
			    struct error *err)
{
	struct input *input = &builder->whole.trace.input;
	bool done;

	builder->whole_options = *profile->options;
	builder->whole_options.filter = (struct filter){};
	builder->whole.options = &builder->whole_options;
	trace_init(&builder->whole.trace, &silent_listener);
	*input = profile->trace.input;
	done = profile_read(&builder->whole, err) &&
	       profile_name(&builder->whole, NAMING_FUNCTIONS, err) &&
	       activity_load(&builder->unfiltered, &builder->whole, err);
	/* It was only borrowed. */
	*input = (struct input){ .fd = -1 };
	builder->activity = &builder->unfiltered;
	return done;
}

bool chains_build(struct chains *chains, struct profile *profile, const struct grouping *grouping,
		  double percent_limit, struct error *err)
{
	AUTO(chain_builder_free) struct chain_builder builder = { .chains = chains };

	*chains = (struct chains){};
	builder.activity = &builder.filtered;
	return activity_load(&builder.filtered, profile, err) &&
	       (!filter_is_set(&profile->options->filter) ||
		load_unfiltered(&builder, profile, err)) &&
	       (grow(&builder, grouping, percent_limit) || fail_memory(err));
}
