#include "reader/profile/interner.h"

#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

/* A thread of the current segment. */
struct thread_stack {
	struct thread_record thread;
	uint32_t number; /* the same for equal threads of all segments; 0 until it is known */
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

struct interner {
	struct map sites, nodes, threads, contexts, buckets; /* each to an index plus 1 */
	struct map attributes;
	VEC(struct shortcut) shortcuts; /* by node */
	VEC(struct known_site) known_sites;
	struct pool comms;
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
	pool_free(&interner->comms);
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

static bool intern_thread(struct profile *profile, struct thread_stack *last,
			  const struct thread_record *thread)
{
	struct map *threads = &profile->interner->threads;
	uint64_t who = thread->pid << 32 | (uint32_t)thread->tid;
	const char *what;

	if (last->number && thread_equal(&last->thread, thread))
		return true;
	last->thread = *thread;
	last->thread.comm = pool_string(&profile->interner->comms, thread->comm);
	what = pool_string(&profile->interner->comms,
			   path_printf("%u %s", (unsigned)thread->run, thread->comm).text);
	last->number = what ? map_number(threads, who, (uintptr_t)what) : 0;
	return last->thread.comm && last->number;
}

/* Replaces a thread's number with one for that thread with these attributes. */
static bool intern_attributes(struct interner *interner, const struct attributes *attributes,
			      uint64_t *number)
{
	for (enum attribute kind = 0; kind < ATTRIBUTE_COUNT; kind++) {
		if (!attributes->values[kind])
			continue;
		/* In the high half, so that it is never a plain thread's. */
		*number = (uint64_t)map_number(&interner->attributes, *number,
					       attributes->values[kind] * ATTRIBUTE_COUNT + kind)
			  << 32;
		if (!*number)
			return false;
	}
	return true;
}

/* `context` lacks its thread and its host. */
static bool intern_context(struct profile *profile, const struct thread_stack *last,
			   struct context context, uint32_t *index)
{
	const struct trace_event *event = &profile->trace.events.at[context.event];
	uint64_t who = last->number;
	uint64_t rest = (uint64_t)context.cpu << 32 | event->namesake << 1 | context.is_cut;
	struct map *contexts = &profile->interner->contexts;
	uint32_t known;

	if (event->record.attributes.present) {
		context.attributes = event_attributes(event, context.attributes);
		if (!intern_attributes(profile->interner, &context.attributes, &who))
			return false;
	}
	known = map_get(contexts, who, rest);
	*index = known ? known - 1 : profile->contexts.len;
	if (known)
		return true;
	context.thread = last->thread;
	context.event = event->namesake;
	context.attributes = event_attributes(event, context.attributes);
	context.host = trace_host_of(&profile->trace, last->thread.run);
	return vec_push(&profile->contexts, context) && map_put(contexts, who, rest, *index + 1);
}

bool intern_context_copy(struct profile *profile, struct context context, uint32_t *index)
{
	struct thread_stack last = {};

	return intern_thread(profile, &last, &context.thread) &&
	       intern_context(profile, &last, context, index);
}

/* Most samples differ from their thread's last in nothing but the stack. */
static bool has_last_context(const struct profile *profile, const struct thread_stack *last,
			     const struct sample *sample)
{
	const struct context *context;

	if (last->context_number != last->number || sample->attributes.present)
		return false;
	context = &profile->contexts.at[last->context];
	return context->event == sample->event && context->cpu == sample->cpu &&
	       context->is_cut == (sample->end >= STACK_FIRST_CUT);
}

bool intern_sample(struct profile *profile, const struct sample *sample, struct bucket *bucket)
{
	struct thread_stack *last;
	uint32_t node;

	if (!vec_extend(&profile->interner->last_stacks, sample->thread->id + 1))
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
	bucket->node = node;
	if (!intern_thread(profile, last, sample->thread))
		return false;
	bucket->context = last->context;
	if (has_last_context(profile, last, sample))
		return true;
	if (!intern_context(profile, last,
			    (struct context){ .event = sample->event,
					      .cpu = sample->cpu,
					      .is_cut = sample->end >= STACK_FIRST_CUT,
					      .attributes = sample->attributes },
			    &bucket->context))
		return false;
	last->context = bucket->context;
	last->context_number = last->number;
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

bool intern_profile(struct profile *profile, const struct profile *part)
{
	AUTO_VEC struct indices sites = {};
	AUTO_VEC struct indices nodes = {};
	AUTO_VEC struct indices contexts = {};
	bool done = vec_extend(&sites, part->sites.len) && vec_extend(&nodes, part->nodes.len) &&
		    vec_extend(&contexts, part->contexts.len);

	for (size_t i = 0; done && i < sites.len; i++)
		done = intern_site(profile, part->sites.at[i].binary->record.id,
				   part->sites.at[i].offset, &sites.at[i]);
	for (size_t i = NO_NODE + 1; done && sites.len && i < nodes.len; i++) {
		nodes.at[i] = nodes.at[part->nodes.at[i].parent];
		done = intern_node(profile, sites.at[part->nodes.at[i].site], &nodes.at[i]);
	}
	for (size_t i = 0; done && i < contexts.len; i++)
		done = intern_context_copy(profile, part->contexts.at[i], &contexts.at[i]);
	if (!contexts.len || !nodes.len)
		return done;
	vec_each (bucket, &part->buckets)
		done = done && intern_cost(profile, &(struct bucket){
							    .node = nodes.at[bucket->node],
							    .context = contexts.at[bucket->context],
							    .cost = bucket->cost });
	return done;
}
