#include "reader/profile/interner.h"

#include "reader/profile/wait_index.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

/* A thread of the current segment. */
struct thread_stack {
	struct thread_record thread;
	uint32_t number; /* the same for equal threads of all segments; 0 until it is known */
	uint64_t segment_offset;	  /* of the sample that `thread` is from */
	uint32_t context, context_number; /* of its last sample, and the number that it had then */
	struct indices path; /* the nodes of its last stack, as far as they were looked up */
};

/*
 * Most nodes have one child or one bucket, which was made right after them. Looking there first
 * spares the hash tables, which for a large program are far beyond any cache.
 */
struct shortcut {
	uint32_t child, child_site;
	uint32_t bucket; /* plus 1 */
};

/* By the number that a frame has in its segment. It is checked, and so needs no clearing. */
struct known_site {
	uint64_t offset;
	uint32_t object, site; /* the site plus 1 */
};

/* By the id that a waker or a lock has in its segment. */
struct known_cause {
	uint64_t segment_offset;
	uint32_t run, index; /* plus 1 */
};

struct interner {
	struct map sites, nodes, threads, contexts, buckets; /* each to an index plus 1 */
	struct map attributes, names;
	VEC(struct shortcut) shortcuts; /* by node */
	VEC(struct known_site) known_sites;
	VEC(struct known_cause) known_wakers, known_locks;
	struct wait_index waits;
	struct pool strings;
	const char *field;
	VEC(struct thread_stack) last_stacks;
};

struct interner *interner_new(struct profile *profile)
{
	struct interner *interner = calloc(1, sizeof(*interner));

	if (interner && vec_extend(&profile->nodes, NO_NODE + 1) &&
	    vec_extend(&interner->shortcuts, NO_NODE + 1))
		return interner;
	free(interner);
	return NULL;
}

void interner_free(struct interner *interner)
{
	if (!interner)
		return;
	pool_free(&interner->strings);
	wait_index_free(&interner->waits);
	vec_free(&interner->known_wakers);
	vec_free(&interner->known_locks);
	map_free(&interner->names);
	map_free(&interner->sites);
	map_free(&interner->nodes);
	map_free(&interner->threads);
	map_free(&interner->attributes);
	map_free(&interner->contexts);
	map_free(&interner->buckets);
	vec_free(&interner->shortcuts);
	vec_free(&interner->known_sites);
	vec_each (last, &interner->last_stacks)
		vec_free(&last->path);
	vec_free(&interner->last_stacks);
	free(interner);
}

bool interner_restart(struct profile *profile)
{
	vec_each (site, &profile->sites)
		site->binary->sites.len = 0;
	profile->sites.len = profile->nodes.len = profile->frames.len = 0;
	profile->contexts.len = profile->buckets.len = 0;
	profile->wakers.len = profile->locks.len = 0;
	interner_free(profile->interner);
	profile->interner = interner_new(profile);
	return profile->interner;
}

static bool intern_site(struct profile *profile, uint32_t object, uint64_t offset, uint32_t *index)
{
	struct map *sites = &profile->interner->sites;
	struct site site = { .offset = offset };
	uint32_t known = map_get(sites, object, offset);

	*index = known ? known - 1 : profile->sites.len;
	return known || ((site.binary = trace_binary(&profile->trace, object)) &&
			 vec_push(&profile->sites, site) && vec_push(&site.binary->sites, *index) &&
			 map_put(sites, object, offset, *index + 1));
}

static bool intern_frame(struct profile *profile, const struct frame *frame, uint32_t number,
			 uint32_t *index)
{
	struct known_site *known;

	if (!vec_extend(&profile->interner->known_sites, (size_t)number + 1))
		return false;
	known = &profile->interner->known_sites.at[number];
	*index = known->site - 1;
	if (known->site && known->offset == frame_site(frame) && known->object == frame->object)
		return true;
	if (!intern_site(profile, frame->object, frame_site(frame), index))
		return false;
	*known = (struct known_site){ .offset = frame_site(frame),
				      .object = frame->object,
				      .site = *index + 1 };
	return true;
}

static inline bool intern_node(struct profile *profile, uint32_t site, uint32_t *node)
{
	struct interner *interner = profile->interner;
	struct shortcut *shortcut = &interner->shortcuts.at[*node];
	struct stack_node child = { .parent = *node, .site = site };

	*node = !shortcut->child	     ? NO_NODE :
		shortcut->child_site == site ? shortcut->child :
					       map_get(&interner->nodes, child.parent, site);
	if (*node != NO_NODE)
		return true;
	*node = profile->nodes.len;
	if (!shortcut->child)
		*shortcut = (struct shortcut){ .child = *node,
					       .child_site = site,
					       .bucket = shortcut->bucket };
	else if (!map_put(&interner->nodes, child.parent, site, *node))
		return false;
	return vec_push(&profile->nodes, child) &&
	       vec_push(&interner->shortcuts, (struct shortcut){});
}

bool intern_callee(struct profile *profile, uint32_t site, uint32_t *node)
{
	return intern_node(profile, site, node);
}

/* Pools the thread's strings. The number is the same for equal threads; 0 when out of memory. */
static uint32_t intern_thread(struct interner *interner, struct thread_record *thread)
{
	uint64_t who = thread->pid << 32 | (uint32_t)thread->tid, names;

	thread->comm = pool_string(&interner->strings, thread->comm);
	thread->command = pool_string(&interner->strings, thread->command ?: "");
	if (!thread->comm || !thread->command)
		return 0;
	names = map_number(&interner->names, (uintptr_t)thread->comm, (uintptr_t)thread->command);
	return names ? map_number(&interner->threads, who, names << 32 | thread->run) : 0;
}

static bool intern_stack(struct profile *profile, const struct stack_record *stack, uint32_t *node)
{
	*node = NO_NODE;
	for (size_t i = 0; i < stack->depth; i++) {
		const struct frame *frame = &stack->frames[i];
		uint32_t site;

		if (!intern_site(profile, frame->object, frame_site(frame), &site) ||
		    !intern_node(profile, site, node))
			return false;
	}
	return true;
}

/* This and those that follow give an index plus 1, or 0 when out of memory. */
static uint32_t intern_waker(struct profile *profile, struct waker waker)
{
	uint32_t thread = intern_thread(profile->interner, &waker.thread);

	waker.recorded_name = pool_string(&profile->interner->strings, waker.recorded_name);
	if (!thread || !waker.recorded_name)
		return 0;
	if (*waker.recorded_name &&
	    !(waker.name = pool_string(&profile->trace.strings, waker.recorded_name)))
		return 0;
	return wait_index_waker(&profile->interner->waits, profile, &waker, thread);
}

static uint32_t intern_lock(struct profile *profile, struct lock lock, uint64_t object)
{
	lock.recorded_name = pool_string(&profile->interner->strings, lock.recorded_name);
	lock.binary = object == NO_OBJECT ? NULL : trace_binary(&profile->trace, object);
	if (!lock.recorded_name || (object != NO_OBJECT && !lock.binary))
		return 0;
	return wait_index_lock(&profile->interner->waits, profile, &lock);
}

/* Makes it the entry for this sample's segment and run, which is empty if it was another's. */
static struct known_cause *claim(struct known_cause *known, const struct sample *sample)
{
	if (!sample->segment_offset || known->segment_offset != sample->segment_offset ||
	    known->run != sample->thread->run)
		*known = (struct known_cause){ .segment_offset = sample->segment_offset,
					       .run = sample->thread->run };
	return known;
}

static uint32_t waker_of_sample(struct profile *profile, const struct sample *sample)
{
	const struct waker_record *record = sample->waker;
	struct known_cause *known;
	struct waker waker;

	if (!vec_extend(&profile->interner->known_wakers, record->id + 1))
		return 0;
	known = claim(&profile->interner->known_wakers.at[record->id], sample);
	if (known->index)
		return known->index;
	waker = (struct waker){ .kind = record->kind,
				.recorded_name = record->function,
				.thread = { .pid = record->pid,
					    .tid = record->tid,
					    .comm = record->comm,
					    .run = sample->thread->run },
				.is_cut = record->stack.end >= STACK_FIRST_CUT };
	if (intern_stack(profile, &record->stack, &waker.node))
		known->index = intern_waker(profile, waker);
	return known->index;
}

static uint32_t lock_of_sample(struct profile *profile, const struct sample *sample)
{
	const struct lock_record *record = sample->lock;
	struct known_cause *known;
	struct lock lock;

	if (!vec_extend(&profile->interner->known_locks, record->id + 1))
		return 0;
	known = claim(&profile->interner->known_locks.at[record->id], sample);
	if (known->index)
		return known->index;
	lock = (struct lock){ .kind = record->kind,
			      .recorded_name = record->name,
			      .address = record->address,
			      .file_address = record->file_address };
	if (intern_stack(profile, &record->stack, &lock.node))
		known->index = intern_lock(profile, lock, record->object);
	return known->index;
}

bool intern_causes(struct profile *profile, const struct sample *sample, uint32_t *waker,
		   uint32_t *lock)
{
	*waker = sample->waker ? waker_of_sample(profile, sample) : 0;
	*lock = sample->lock ? lock_of_sample(profile, sample) : 0;
	return (*waker || !sample->waker) && (*lock || !sample->lock);
}

/* Replaces a thread's number with one for that thread with this value of an attribute or field. */
static bool refine(struct interner *interner, unsigned kind, uint64_t value, uint64_t *number)
{
	/* In the high half, so that it is never a plain thread's. */
	if (value)
		*number = (uint64_t)map_number(&interner->attributes, *number,
					       value * (ATTRIBUTE_COUNT + 1) + kind)
			  << 32;
	return *number;
}

/* `who` is the number of its thread. It lacks its host, and has waker and lock only as attributes.
 */
static bool intern_context(struct profile *profile, uint64_t who, struct context *context,
			   uint32_t *index)
{
	const struct trace_event *event = &profile->trace.events.at[context->event];
	uint64_t rest = (uint64_t)context->cpu << 32 | event->namesake << 1 | context->is_cut;
	struct interner *interner = profile->interner;
	uint32_t known;

	context->waker = context->attributes.values[ATTRIBUTE_WAKER];
	context->lock = context->attributes.values[ATTRIBUTE_LOCK];
	context->attributes = event_attributes(event, context->attributes);
	/* An event's usual values would be ids of the trace, not indices. */
	context->attributes.values[ATTRIBUTE_WAKER] = context->waker;
	context->attributes.values[ATTRIBUTE_LOCK] = context->lock;
	for (enum attribute kind = 0; event->record.attributes.present && kind < ATTRIBUTE_COUNT;
	     kind++)
		if (!refine(interner, kind, context->attributes.values[kind], &who))
			return false;
	if (!refine(interner, ATTRIBUTE_COUNT, (uintptr_t)context->field, &who))
		return false;
	known = map_get(&interner->contexts, who, rest);
	*index = known ? known - 1 : profile->contexts.len;
	if (known)
		return true;
	context->event = event->namesake;
	context->host = trace_host_of(&profile->trace, context->thread.run);
	return vec_push(&profile->contexts, *context) &&
	       map_put(&interner->contexts, who, rest, *index + 1) &&
	       wait_index_add_context(&interner->waits, profile, *index);
}

bool intern_context_copy(struct profile *profile, struct context context, uint32_t *index)
{
	uint32_t who = intern_thread(profile->interner, &context.thread);

	if (context.field &&
	    !(context.field = pool_string(&profile->interner->strings, context.field)))
		return false;
	return who && intern_context(profile, who, &context, index);
}

bool interner_set_field(struct profile *profile, const char *value)
{
	profile->interner->field = value ? pool_string(&profile->interner->strings, value) : NULL;
	return !value || profile->interner->field;
}

/* Threads times wakers times CPUs would be about as many contexts as there are waits. */
static uint32_t cpu_of(const struct profile *profile, const struct sample *sample)
{
	return profile->options->ignores_cpus ? 0 : sample->cpu;
}

/* Most samples differ from their thread's last in nothing but the stack. */
static bool has_last_context(const struct profile *profile, const struct thread_stack *last,
			     const struct sample *sample)
{
	const struct context *context;

	if (last->context_number != last->number || sample->attributes.present)
		return false;
	context = &profile->contexts.at[last->context];
	return context->event == sample->event && context->cpu == cpu_of(profile, sample) &&
	       context->is_cut == (sample->end >= STACK_FIRST_CUT) &&
	       context->field == profile->interner->field;
}

static bool find_context(struct profile *profile, struct thread_stack *last,
			 const struct sample *sample)
{
	struct context context = { .thread = last->thread,
				   .event = sample->event,
				   .cpu = cpu_of(profile, sample),
				   .is_cut = sample->end >= STACK_FIRST_CUT,
				   .attributes = sample->attributes,
				   .field = profile->interner->field };

	if (!intern_causes(profile, sample, &context.waker, &context.lock))
		return false;
	/* The ids of the trace mean nothing beyond their segment. */
	context.attributes.values[ATTRIBUTE_WAKER] = context.waker;
	context.attributes.values[ATTRIBUTE_LOCK] = context.lock;
	last->context_number = last->number;
	return intern_context(profile, last->number, &context, &last->context);
}

/* A slice that the filter refuses may yet say who ended those that it takes. */
static bool note_slice(struct profile *profile, const struct sample *sample)
{
	struct wait_slice slice = { .run = sample->thread->run,
				    .tid = sample->thread->tid,
				    .wait = sample->attributes.values[ATTRIBUTE_WAIT],
				    .time = sample->time };

	if (!profile_takes_thread(profile, sample->thread))
		return true;
	return (!sample->waker || (slice.waker = waker_of_sample(profile, sample))) &&
	       wait_index_add_slice(&profile->interner->waits, profile, &slice);
}

bool intern_sample(struct profile *profile, const struct sample *sample, struct bucket *bucket)
{
	struct thread_stack *last;
	uint32_t node;

	if (!vec_extend(&profile->interner->last_stacks, sample->thread->id + 1) ||
	    (sample->attributes.values[ATTRIBUTE_WAIT] && !note_slice(profile, sample)))
		return false;
	last = &profile->interner->last_stacks.at[sample->thread->id];
	last->path.len = MIN(last->path.len, sample->shared);
	if (!bucket->cost.samples)
		return true;
	if (!vec_reserve(&last->path, sample->depth))
		return false;
	node = last->path.len ? *vec_last(&last->path) : NO_NODE;
	for (size_t level = last->path.len; level < sample->depth; level++) {
		uint32_t site;

		if (!intern_frame(profile, &sample->frames[level], sample->numbers[level], &site) ||
		    !intern_node(profile, site, &node))
			return false;
		last->path.at[last->path.len++] = node;
	}
	if (!sample->segment_offset || last->segment_offset != sample->segment_offset) {
		last->segment_offset = sample->segment_offset;
		last->thread = *sample->thread;
		last->number = intern_thread(profile->interner, &last->thread);
	}
	if (!last->number ||
	    (!has_last_context(profile, last, sample) && !find_context(profile, last, sample)))
		return false;
	bucket->node = node;
	bucket->context = last->context;
	return true;
}

bool intern_cost(struct profile *profile, const struct bucket *bucket)
{
	struct interner *interner = profile->interner;
	uint32_t *first = &interner->shortcuts.at[bucket->node].bucket, known = *first;

	if (known && profile->buckets.at[known - 1].context != bucket->context)
		known = map_get(&interner->buckets, bucket->node, bucket->context);
	if (known) {
		cost_add(&profile->buckets.at[known - 1].cost, bucket->cost);
		return true;
	}
	if (!vec_push(&profile->buckets, *bucket))
		return false;
	if (*first)
		return map_put(&interner->buckets, bucket->node, bucket->context,
			       profile->buckets.len);
	*first = profile->buckets.len;
	return true;
}

struct buckets interner_take_buckets(struct profile *profile)
{
	struct buckets taken = profile->buckets;

	vec_each (bucket, &taken)
		profile->interner->shortcuts.at[bucket->node].bucket = 0;
	map_free(&profile->interner->buckets);
	profile->buckets = (struct buckets){};
	return taken;
}

/* What the indices of a part come to in the whole. Wakers and locks count from 1 in both. */
struct renumbering {
	struct indices sites, nodes, wakers, locks, contexts;
};

static void renumbering_free(struct renumbering *to)
{
	vec_free(&to->sites);
	vec_free(&to->nodes);
	vec_free(&to->wakers);
	vec_free(&to->locks);
	vec_free(&to->contexts);
}

static bool renumber_stacks(struct profile *profile, const struct profile *part,
			    struct renumbering *to)
{
	bool done =
		vec_extend(&to->sites, part->sites.len) && vec_extend(&to->nodes, part->nodes.len);

	for (size_t i = 0; done && i < to->sites.len; i++)
		done = intern_site(profile, part->sites.at[i].binary->record.id,
				   part->sites.at[i].offset, &to->sites.at[i]);
	for (size_t i = NO_NODE + 1; done && to->sites.len && i < to->nodes.len; i++) {
		to->nodes.at[i] = to->nodes.at[part->nodes.at[i].parent];
		done = intern_node(profile, to->sites.at[part->nodes.at[i].site], &to->nodes.at[i]);
	}
	return done;
}

static bool renumber_causes(struct profile *profile, const struct profile *part,
			    struct renumbering *to)
{
	bool done = vec_extend(&to->wakers, part->wakers.len + 1) &&
		    vec_extend(&to->locks, part->locks.len + 1);

	for (size_t i = 0; done && i < part->wakers.len; i++) {
		struct waker waker = part->wakers.at[i];

		waker.node = to->nodes.at[waker.node];
		done = (to->wakers.at[i + 1] = intern_waker(profile, waker));
	}
	for (size_t i = 0; done && i < part->locks.len; i++) {
		struct lock lock = part->locks.at[i];

		lock.node = to->nodes.at[lock.node];
		done = (to->locks.at[i + 1] = intern_lock(
				profile, lock, lock.binary ? lock.binary->record.id : NO_OBJECT));
	}
	vec_each (wait, &part->interner->waits.long_waits) {
		struct wait_slice last = wait->last;

		last.waker = done ? to->wakers.at[last.waker] : 0;
		done = done && wait_index_add_slice(&profile->interner->waits, profile, &last);
	}
	return done;
}

bool intern_profile(struct profile *profile, const struct profile *part)
{
	AUTO(renumbering_free) struct renumbering to = {};
	bool done = renumber_stacks(profile, part, &to) && to.nodes.at &&
		    renumber_causes(profile, part, &to) &&
		    vec_extend(&to.contexts, part->contexts.len + 1);

	for (size_t i = 0; done && i < part->contexts.len; i++) {
		struct context context = part->contexts.at[i];
		uint64_t *values = context.attributes.values;

		values[ATTRIBUTE_WAKER] = to.wakers.at[values[ATTRIBUTE_WAKER]];
		values[ATTRIBUTE_LOCK] = to.locks.at[values[ATTRIBUTE_LOCK]];
		done = intern_context_copy(profile, context, &to.contexts.at[i]);
	}
	vec_each (bucket, &part->buckets)
		done = done &&
		       intern_cost(profile,
				   &(struct bucket){ .node = to.nodes.at[bucket->node],
						     .context = to.contexts.at[bucket->context],
						     .cost = bucket->cost });
	return done;
}
