#include "reader/profile/plumbing.h"

#include "reader/profile/allocators.h"
#include "reader/profile/interner.h"
#include "reader/profile/roles.h"

enum stack_kind {
	KIND_PLAIN,
	KIND_BLOCKED,
	KIND_HEAP,
};

struct plumbing {
	struct role_finder roles;
	struct map allocators;
	bool has_python;
	struct map folded;   /* by a node and its enum stack_kind, to its folded node */
	struct indices path; /* the sites of one stack, innermost first */
};

void plumbing_free(struct plumbing *plumbing)
{
	if (!plumbing)
		return;
	role_finder_free(&plumbing->roles);
	map_free(&plumbing->allocators);
	map_free(&plumbing->folded);
	vec_free(&plumbing->path);
	free(plumbing);
}

static bool folds_python(const struct profile *profile)
{
	if (!profile->options->shows_interpreter)
		vec_each (binary, &profile->trace.binaries)
			if (binary_is_script(*binary))
				return true;
	return false;
}

static bool folds_allocators(const struct profile *profile)
{
	if (!profile->options->shows_interpreter)
		vec_each (event, &profile->trace.events)
			if (event_is_heap(event))
				return true;
	return false;
}

/* `tr script` on a pipe keeps no buckets, so any site may yet be wanted. */
static bool knows_all_stacks(const struct profile *profile)
{
	return profile->buckets.len;
}

/* Marks the sites of the stacks whose innermost nodes are marked. */
static void mark_sites(const struct profile *profile, bool *nodes, bool *sites)
{
	for (size_t i = profile->nodes.len - 1; i > NO_NODE; i--) {
		nodes[profile->nodes.at[i].parent] |= nodes[i];
		sites[profile->nodes.at[i].site] |= nodes[i];
	}
}

static bool list_sites(struct profile *profile, const bool *wanted)
{
	vec_each (binary, &profile->trace.binaries)
		(*binary)->sites.len = 0;
	for (size_t i = 0; i < profile->sites.len; i++)
		if (wanted[i] && !vec_push(&profile->sites.at[i].binary->sites, i))
			return false;
	return true;
}

bool plumbing_skip_sites(struct profile *profile)
{
	AUTO(arena_free) struct arena arena = {};
	bool *has_script, *is_whole, *wanted;

	if (!folds_python(profile) || !knows_all_stacks(profile))
		return true;
	has_script = arena_alloc(&arena, profile->nodes.len);
	is_whole = arena_alloc(&arena, profile->nodes.len);
	wanted = arena_alloc(&arena, profile->sites.len + 1);
	if (!has_script || !is_whole || !wanted)
		return false;
	for (size_t i = NO_NODE + 1; i < profile->nodes.len; i++)
		has_script[i] =
			has_script[profile->nodes.at[i].parent] ||
			binary_is_script(profile->sites.at[profile->nodes.at[i].site].binary);
	vec_each (bucket, &profile->buckets)
		is_whole[bucket->node] = !has_script[bucket->node];
	vec_each (block, &profile->heap_summary.stacks)
		is_whole[block->node] = !has_script[block->node];
	vec_each (waker, &profile->wakers)
		is_whole[waker->node] = !has_script[waker->node];
	vec_each (lock, &profile->locks)
		is_whole[lock->node] = !has_script[lock->node];
	for (size_t i = 0; i < profile->sites.len; i++)
		wanted[i] = !binary_is_only_interpreter(profile->sites.at[i].binary);
	for (size_t i = NO_NODE + 1; i < profile->nodes.len; i++)
		is_whole[i] |= profile->nodes.at[i].parent == NO_NODE;
	mark_sites(profile, is_whole, wanted);
	return list_sites(profile, wanted);
}

static enum site_role role_at(const struct profile *profile, size_t depth)
{
	return profile->sites.at[profile->plumbing->path.at[depth]].role;
}

/* Depths in a stack, each of which is one more than that of a frame, or 0 if there is none. */
struct stack_parts {
	size_t outermost_script;
	size_t innermost_host;	 /* of a program's own frames that are outside all scripts */
	size_t innermost_python; /* of scripts and the interpreter */
	bool has_trampoline;
};

static struct stack_parts find_parts(const struct profile *profile)
{
	struct stack_parts parts = {};

	for (size_t depth = profile->plumbing->path.len; depth; depth--) {
		enum site_role role = role_at(profile, depth - 1);

		if (role == ROLE_SCRIPT && !parts.outermost_script)
			parts.outermost_script = depth;
		if (role == ROLE_OTHER && !parts.outermost_script)
			parts.innermost_host = depth;
		if (role <= ROLE_TRAMPOLINE)
			parts.innermost_python = depth;
		parts.has_trampoline |= role == ROLE_TRAMPOLINE;
	}
	return parts;
}

enum caller {
	CALLER_NATIVE,
	CALLER_PYTHON,
	CALLER_HOUSEKEEPING, /* which Python called */
};

/* Whether a frame stays, and what it is to its callee. */
static bool stays(enum site_role role, enum caller *caller)
{
	if (role <= ROLE_TRAMPOLINE)
		*caller = CALLER_PYTHON;
	else if (role == ROLE_HOUSEKEEPING && *caller != CALLER_NATIVE)
		*caller = CALLER_HOUSEKEEPING;
	else if (role != ROLE_SYSTEM || *caller != CALLER_HOUSEKEEPING)
		*caller = CALLER_NATIVE;
	return role == ROLE_SCRIPT || *caller == CALLER_NATIVE;
}

/* Python starts or ends. Of a stripped interpreter, only the exported functions say anything. */
static bool fold_nameless(struct profile *profile, uint32_t *node)
{
	struct indices *path = &profile->plumbing->path;
	bool is_within = false;

	for (size_t depth = path->len; depth; depth--) {
		const struct site *site = &profile->sites.at[path->at[depth - 1]];
		bool is_nameless =
			site->frame_count && !*profile->frames.at[site->first_frame].place.function;

		if (site->role != ROLE_INTERPRETER || !is_nameless ||
		    !profile->plumbing->has_python)
			is_within = site->role == ROLE_INTERPRETER;
		else if (is_within)
			continue;
		if (!intern_callee(profile, path->at[depth - 1], node))
			return false;
	}
	return true;
}

static bool fold_stack(struct profile *profile, enum stack_kind kind, uint32_t *node)
{
	struct indices *path = &profile->plumbing->path;
	enum caller caller = CALLER_NATIVE;
	struct stack_parts parts;

	path->len = 0;
	for (uint32_t at = *node; at != NO_NODE; at = profile->nodes.at[at].parent)
		if (!vec_push(path, profile->nodes.at[at].site))
			return false;
	if (kind == KIND_HEAP)
		allocators_trim(profile, path);
	parts = find_parts(profile);
	*node = NO_NODE;
	if (!parts.outermost_script)
		return fold_nameless(profile, node);
	for (size_t depth = path->len; depth; depth--) {
		bool is_start_up = depth > parts.outermost_script &&
				   (!parts.innermost_host || depth < parts.innermost_host);
		bool is_blocking_call = kind == KIND_BLOCKED && depth < parts.innermost_python;
		bool is_wanted_root = parts.has_trampoline && depth == path->len;

		if ((is_wanted_root ||
		     (!is_start_up &&
		      (is_blocking_call || stays(role_at(profile, depth - 1), &caller)))) &&
		    !intern_callee(profile, path->at[depth - 1], node))
			return false;
	}
	return true;
}

static enum stack_kind kind_of(const struct profile *profile, const struct context *context)
{
	if (event_is_heap(&profile->trace.events.at[context->event]))
		return KIND_HEAP;
	return context_state(context) == STATE_BLOCKED ? KIND_BLOCKED : KIND_PLAIN;
}

static bool fold_node(struct profile *profile, enum stack_kind kind, uint32_t *node)
{
	uint32_t whole = *node;

	if (whole == NO_NODE || (kind != KIND_HEAP && !profile->plumbing->has_python))
		return true;
	*node = map_get(&profile->plumbing->folded, whole, kind);
	if (*node != NO_NODE)
		return true;
	*node = whole;
	return fold_stack(profile, kind, node) &&
	       map_put(&profile->plumbing->folded, whole, kind, *node);
}

bool plumbing_fold_bucket(struct profile *profile, struct bucket *bucket)
{
	return !profile->plumbing || bucket->node == NO_NODE ||
	       fold_node(profile, kind_of(profile, &profile->contexts.at[bucket->context]),
			 &bucket->node);
}

/* The call that woke a thread is kept, as the one that blocked it is. A holder was only sampled. */
static bool fold_causes(struct profile *profile)
{
	vec_each (waker, &profile->wakers)
		if (!fold_node(profile, waker->kind == WAKER_HOLDER ? KIND_PLAIN : KIND_BLOCKED,
			       &waker->node))
			return false;
	vec_each (lock, &profile->locks)
		if (!fold_node(profile, KIND_BLOCKED, &lock->node))
			return false;
	return true;
}

static bool fold_buckets(struct profile *profile)
{
	AUTO_VEC struct buckets whole = interner_take_buckets(profile);

	vec_each (bucket, &whole)
		if (!plumbing_fold_bucket(profile, bucket) || !intern_cost(profile, bucket))
			return false;
	vec_each (block, &profile->heap_summary.stacks)
		if (!plumbing_fold_bucket(profile, block))
			return false;
	return true;
}

static void drop_frames(struct profile *profile, const bool *shown)
{
	size_t kept = 0;

	for (size_t i = 0; i < profile->sites.len; i++)
		if (!shown[i])
			profile->sites.at[i].frame_count = 0;
	vec_each (frame, &profile->frames) {
		if (!shown[frame->site])
			continue;
		if (!frame->is_inlined)
			profile->sites.at[frame->site].first_frame = kept;
		profile->frames.at[kept++] = *frame;
	}
	profile->frames.len = kept;
	vec_each (site, &profile->sites)
		if (site->outer_part)
			profile->sites.at[site->outer_part].first_frame = site->first_frame;
}

/* Several binaries may be one dso, which is shown if any of them is. */
static void drop_sites(struct profile *profile, const bool *shown)
{
	vec_each (binary, &profile->trace.binaries) {
		if ((*binary)->sites.len)
			(*binary)->dso->is_folded_away = true;
		vec_retain(site, &(*binary)->sites, shown[*site]);
	}
	vec_each (binary, &profile->trace.binaries)
		if ((*binary)->sites.len)
			(*binary)->dso->is_folded_away = false;
}

static bool drop_folded(struct profile *profile)
{
	AUTO(arena_free) struct arena arena = {};
	bool *nodes = arena_alloc(&arena, profile->nodes.len);
	bool *shown = arena_alloc(&arena, profile->sites.len + 1);

	if (!nodes || !shown)
		return false;
	vec_each (bucket, &profile->buckets)
		nodes[bucket->node] = true;
	vec_each (block, &profile->heap_summary.stacks)
		nodes[block->node] = true;
	vec_each (waker, &profile->wakers)
		nodes[waker->node] = true;
	vec_each (lock, &profile->locks)
		nodes[lock->node] = true;
	mark_sites(profile, nodes, shown);
	for (size_t i = 0; i < profile->sites.len; i++)
		shown[i] |=
			profile->sites.at[i].outer_part && shown[profile->sites.at[i].outer_part];
	drop_frames(profile, shown);
	drop_sites(profile, shown);
	return true;
}

bool plumbing_fold(struct profile *profile)
{
	bool has_python = folds_python(profile), has_heap = folds_allocators(profile);

	if (!has_python && !has_heap)
		return true;
	if (!profile->plumbing && !(profile->plumbing = calloc(1, sizeof(*profile->plumbing))))
		return false;
	/* A live profile may have new names, or have begun its nodes anew. */
	map_free(&profile->plumbing->folded);
	profile->plumbing->has_python = has_python;
	return roles_assign(&profile->plumbing->roles, profile) &&
	       (!has_heap || allocators_assign(&profile->plumbing->allocators, profile)) &&
	       fold_causes(profile) &&
	       (!knows_all_stacks(profile) || (fold_buckets(profile) && drop_folded(profile)));
}
