#include "reader/profile/causes.h"

#include "dso/symbolize/demangle.h"
#include "reader/profile/binaries.h"
#include "reader/profile/libraries.h"
#include "reader/profile/lock_names.h"
#include "reader/profile/roles.h"

/* What speaks for a frame's being the one that holds a lock, weakest first. */
enum hold_evidence {
	HOLD_NONE,
	HOLD_TAKES_SOME, /* its code takes a mutex somewhere */
	HOLD_WAITED,	 /* its function has waited on this lock */
	HOLD_HAS_SOME,	 /* its code holds a mutex at this site */
	HOLD_HAS_LIKELY, /* and it has waited on this lock, or has its address somewhere */
	HOLD_HAS_THIS,	 /* and it took the mutex at this lock's address */
};

/* Of a thread's stacks, those that are asked what its waker's own does not show. */
#define MOST_STACKS 512

struct waker_naming {
	struct inspector *inspector;
	struct map waiters;   /* by the name of a lock and a function that waited on it */
	struct map evidence;  /* by site and lock, to an enum hold_evidence for each frame there */
	struct map callees;   /* by site, to the name of the function that left it by a tail call */
	struct map stacks;    /* by run and tid, to a struct indices of nodes */
	struct map questions; /* numbers of a site and a lock's name */
	struct map inferred;  /* by a thread's stacks and such a number, or 0, to what infer() has
				 found */
	struct map functions; /* by dso and name */
};

static void waker_naming_free(struct waker_naming *naming)
{
	map_free(&naming->waiters);
	map_free(&naming->evidence);
	map_free(&naming->callees);
	map_each (entry, &naming->stacks) {
		struct indices *nodes = entry->value.pointer;

		vec_free(nodes);
	}
	map_free(&naming->stacks);
	map_free(&naming->questions);
	map_free(&naming->inferred);
	map_free(&naming->functions);
}

static void note_waiters(struct waker_naming *naming)
{
	struct inspector *inspector = naming->inspector;
	const struct profile *profile = inspector->profile;

	vec_each (bucket, &profile->buckets) {
		const struct lock *lock =
			context_lock(profile, &profile->contexts.at[bucket->context]);
		const struct inline_frame *frame;

		if (lock && lock->kind == LOCK_MUTEX &&
		    (frame = inspector_expand(inspector, bucket->node)))
			inspector->failed |= !map_put(&naming->waiters, (uintptr_t)lock->name,
						      (uintptr_t)frame->function, 1);
	}
}

/* Of the frames at a site, the innermost of the program's own that the call is in too. */
static size_t find_caller(struct inspector *inspector, struct inspected_binary *binary,
			  const struct site *site, uint64_t call)
{
	const struct inline_frame *frames = &inspector->profile->frames.at[site->first_frame];
	AUTO_VEC struct places places = {};
	struct error err;
	size_t caller = 0;

	if (site->frame_count > 1)
		inspector->failed |= !symbolizer_lookup(binary->symbolizer, call, &places, &err);
	for (size_t i = 1; i < MIN(places.len, site->frame_count) &&
			   streq(places.at[i].function, frames[i].place.function);
	     i++)
		if (!frames[i].function->is_system)
			caller = i;
	return caller;
}

static void weigh_site(struct waker_naming *naming, const struct site *site,
		       const struct lock *lock, uint8_t *evidence)
{
	struct inspector *inspector = naming->inspector;
	const struct inline_frame *frames = &inspector->profile->frames.at[site->first_frame];
	struct inspected_binary *binary = inspector_open(inspector, site->binary);
	AUTO_VEC struct lock_calls calls = {};

	for (size_t i = 0; lock && i < site->frame_count; i++)
		if (map_get(&naming->waiters, (uintptr_t)lock->name, (uintptr_t)frames[i].function))
			evidence[i] = HOLD_WAITED;
	if (!binary)
		return;
	lock_scanner_find(&binary->scanner, site_address(site),
			  lock && lock->binary == site->binary ? lock->file_address : 0, &calls);
	vec_each (call, &calls) {
		size_t i = find_caller(inspector, binary, site, call->address);
		bool is_likely = calls.mentions_lock ||
				 (lock && map_get(&naming->waiters, (uintptr_t)lock->name,
						  (uintptr_t)frames[i].function));
		uint8_t found = !call->is_held	    ? HOLD_TAKES_SOME :
				call->is_given_lock ? HOLD_HAS_THIS :
				is_likely	    ? HOLD_HAS_LIKELY :
						      HOLD_HAS_SOME;

		evidence[i] = MAX(evidence[i], found);
	}
}

static enum hold_evidence weigh_frame(struct waker_naming *naming, const struct inline_frame *frame,
				      const struct lock *lock)
{
	struct inspector *inspector = naming->inspector;
	const struct site *site = &inspector->profile->sites.at[frame->site];
	/* The many mutexes of a heap's objects have one name, and the code says the same of all. */
	uintptr_t name = lock ? (uintptr_t)lock->name : 0;
	uint8_t *evidence = map_get_pointer(&naming->evidence, frame->site, name);

	if (!evidence) {
		evidence = arena_intern(&inspector->arena, &naming->evidence, frame->site, name,
					site->frame_count);
		inspector->failed |= !evidence;
		if (!evidence)
			return HOLD_NONE;
		weigh_site(naming, site, lock, evidence);
	}
	return evidence[frame - &inspector->profile->frames.at[site->first_frame]];
}

/* A holder's stack is of any moment in the hold, and may end deep in what the holder called. */
static const struct inline_frame *
find_holder(struct waker_naming *naming, const struct inline_frame *self, const struct lock *lock)
{
	enum hold_evidence best = HOLD_NONE;

	vec_each (frame, &naming->inspector->stack) {
		enum hold_evidence evidence = (*frame)->function->is_system ?
						      HOLD_NONE :
						      weigh_frame(naming, *frame, lock);

		if (evidence > best) {
			best = evidence;
			self = *frame;
		}
	}
	return self;
}

/* Of the inspector's stack, or NULL. In an interpreter, it is a script's. */
static const struct function *find_outermost(const struct inspector *inspector)
{
	const struct function *found = NULL;
	bool is_interpreted = false;

	vec_each (frame, &inspector->stack) {
		const struct function *function = (*frame)->function;

		is_interpreted |=
			dso_is_script(function->dso) ||
			inspector->profile->sites.at[(*frame)->site].role == ROLE_INTERPRETER;
		if (found && is_interpreted && !dso_is_script(found->dso))
			found = NULL;
		if (!function->is_system && !function_is_library_script(function) &&
		    is_interpreted == dso_is_script(function->dso))
			found = function;
	}
	return found;
}

static const struct indices *stacks_of(struct waker_naming *naming, const struct waker *waker)
{
	struct inspector *inspector = naming->inspector;
	const struct profile *profile = inspector->profile;

	if (!naming->stacks.len) {
		vec_each (bucket, &profile->buckets) {
			const struct context *context = &profile->contexts.at[bucket->context];
			struct indices *nodes = arena_intern(&inspector->arena, &naming->stacks,
							     context->thread.run,
							     context->thread.tid, sizeof(*nodes));

			inspector->failed |=
				!nodes || (!context->is_cut && nodes->len < MOST_STACKS &&
					   !vec_push(nodes, bucket->node));
		}
	}
	return map_get_pointer(&naming->stacks, waker->thread.run, waker->thread.tid);
}

/* Of the inspector's stack: a function that was called at that site and has the lock, or NULL. */
static const struct function *find_holder_under(struct waker_naming *naming, uint32_t site,
						const struct lock *lock)
{
	const struct frame_list *stack = &naming->inspector->stack;
	struct inspected_binary *binary =
		lock->binary ? inspector_open(naming->inspector, lock->binary) : NULL;
	/* The code shows which variable it locks, but not which mutex of the heap. */
	enum hold_evidence least =
		binary && variables_find(&binary->variables, lock->file_address) ? HOLD_HAS_LIKELY :
										   HOLD_HAS_SOME;
	size_t depth = 0;

	while (depth < stack->len && stack->at[depth]->site != site)
		depth++;
	for (size_t i = depth < stack->len ? depth : 0;
	     i-- && stack->at[i]->site == stack->at[depth - 1]->site;)
		if (!stack->at[i]->function->is_system &&
		    weigh_frame(naming, stack->at[i], lock) >= least)
			return stack->at[i]->function;
	return NULL;
}

/*
 * What the other stacks of a waker's thread agree on, or NULL: the holder that `caller` called, or
 * with no caller the function that the thread was started for. It changes the inspector's stack.
 */
static const struct function *infer(struct waker_naming *naming, const struct waker *waker,
				    const struct inline_frame *caller, const struct lock *lock)
{
	struct inspector *inspector = naming->inspector;
	const struct indices *nodes = stacks_of(naming, waker);
	uint64_t question =
		caller ? map_number(&naming->questions, caller->site, (uintptr_t)lock->name) : 0;
	const struct function **answer =
		map_get_pointer(&naming->inferred, (uintptr_t)nodes, question);

	inspector->failed |= caller && !question;
	if (answer || !nodes)
		return answer ? *answer : NULL;
	answer = arena_intern(&inspector->arena, &naming->inferred, (uintptr_t)nodes, question,
			      sizeof(void *));
	inspector->failed |= !answer;
	if (!answer)
		return NULL;
	vec_each (node, nodes) {
		const struct function *found;

		inspector_expand(inspector, *node);
		found = caller ? find_holder_under(naming, caller->site, lock) :
				 find_outermost(inspector);
		if (found && *answer && found != *answer)
			return *answer = NULL;
		*answer = found ?: *answer;
	}
	return *answer;
}

static const char *read_callee(struct inspector *inspector, const struct site *site)
{
	struct inspected_binary *binary = inspector_open(inspector, site->binary);
	uint64_t callee = binary ? lock_scanner_callee(&binary->scanner, site_address(site)) : 0;
	struct place place = PLACE_UNKNOWN;
	AUTO_FREE char *name = NULL;

	if (!callee || lock_scanner_effect(&binary->scanner, callee) == EFFECT_RELEASES)
		return "";
	place.function = symbolizer_symbol(binary->symbolizer, callee);
	name = place.function ? name_plain(place.function) : NULL;
	inspector->failed |= !name;
	if (!name || ends_with(name, "@plt") || place_is_of_system(&place, name))
		return "";
	return inspector_printf(inspector, "%s", name);
}

/*
 * A function that ends by releasing a lock jumps there, and is no longer on the stack. But its
 * caller's call still names it. Gives "" if no function is missing above that frame.
 */
static const char *find_tail_caller(struct waker_naming *naming, size_t depth)
{
	struct inspector *inspector = naming->inspector;
	const struct inline_frame *self = inspector->stack.at[depth];
	const struct site *site = &inspector->profile->sites.at[self->site];
	const struct inline_frame *inner = depth ? inspector->stack.at[depth - 1] : NULL;
	const char *name;

	if (!inner || inner->is_inlined || function_is_of_kernel(inner->function))
		return "";
	name = map_get_pointer(&naming->callees, self->site, 0);
	if (!name) {
		name = read_callee(inspector, site);
		inspector->failed |= !map_put_pointer(&naming->callees, self->site, 0, name);
	}
	return name == inner->function->name ? "" : name;
}

static const struct function *find_function(struct waker_naming *naming, const struct dso *dso,
					    const char *name)
{
	if (!naming->functions.len)
		vec_each (each, &naming->inspector->profile->functions)
			naming->inspector->failed |=
				!map_put_pointer(&naming->functions, (uintptr_t)(*each)->dso,
						 (uintptr_t)(*each)->name, *each);
	return map_get_pointer(&naming->functions, (uintptr_t)dso, (uintptr_t)name);
}

/* The program's function that released the lock, or whatever else it did to end the wait. */
static void name_releaser(struct waker_naming *naming, struct waker *waker, const struct lock *lock)
{
	struct inspector *inspector = naming->inspector;
	size_t depth = lock && lock_kind_has_address(lock->kind) ?
			       inspector_skip_wrappers(inspector, lock, EFFECT_RELEASES) :
			       stack_own_depth(&inspector->stack);
	const struct inline_frame *frame = inspector->stack.at[depth];
	const char *name = find_tail_caller(naming, depth);

	waker->function = frame->function;
	if (*name)
		waker->function = find_function(naming, frame->function->dso, name);
	/* A call through a pointer does not name the function that has left by a tail call. */
	else if (lock && lock->kind == LOCK_MUTEX &&
		 weigh_frame(naming, frame, lock) < HOLD_HAS_SOME)
		waker->function = infer(naming, waker, frame, lock) ?: frame->function;
	waker->name = *name ? name : waker->function->name;
}

static void name_waker(struct waker_naming *naming, struct waker *waker, const struct lock *lock)
{
	static const char *const names[WAKER_KIND_COUNT] = {
		[WAKER_TIMER] = "timer",     [WAKER_DISK] = "disk",
		[WAKER_NETWORK] = "network", [WAKER_INTERRUPT] = "interrupt",
		[WAKER_OUTSIDE] = "outside",
	};
	struct inspector *inspector = naming->inspector;
	bool has_code = waker->kind == WAKER_THREAD || waker->kind == WAKER_HOLDER;
	bool is_joined = has_code && lock && lock_is_join(inspector, lock);
	const struct inline_frame *frame =
		has_code ? inspector_expand(inspector, waker->node) : NULL;
	/* The interpreter's own functions do not say which script it was running. */
	bool is_interpreter =
		frame && inspector->profile->sites.at[frame->site].role == ROLE_INTERPRETER;
	const char *name;

	if (frame && !is_interpreter) {
		if (waker->kind == WAKER_THREAD) {
			name_releaser(naming, waker, lock);
			return;
		}
		/* What a join waits for is all of a thread, whatever it was sampled in. */
		waker->function = is_joined ? find_outermost(inspector) ?: frame->function :
					      find_holder(naming, frame, lock)->function;
		waker->name = waker->function->name;
		return;
	}
	if ((is_joined || is_interpreter) && (waker->function = infer(naming, waker, NULL, NULL))) {
		waker->name = waker->function->name;
		return;
	}
	name = waker_kind_is_thread(waker->kind) ? waker->thread.comm :
	       waker->kind < WAKER_KIND_COUNT	 ? names[waker->kind] :
						   NULL;
	waker->name = inspector_printf(inspector, "[%s]", name && *name ? name : "unknown");
}

static void wakers_name(struct inspector *inspector)
{
	AUTO(waker_naming_free) struct waker_naming naming = { .inspector = inspector };
	struct profile *profile = inspector->profile;
	/* By waker, a lock that it held. Both count from 1. */
	uint32_t *locks =
		arena_alloc(&inspector->arena, (profile->wakers.len + 1) * sizeof(*locks));
	bool has_holders = false;

	if (!locks) {
		inspector->failed = true;
		return;
	}
	vec_each (context, &profile->contexts)
		locks[context->waker] = locks[context->waker] ?: context->lock;
	vec_each (waker, &profile->wakers)
		has_holders |= !waker->name && waker->kind == WAKER_HOLDER;
	if (has_holders)
		note_waiters(&naming);
	for (size_t i = 0; i < profile->wakers.len; i++)
		if (!profile->wakers.at[i].name)
			name_waker(&naming, &profile->wakers.at[i],
				   locks[i + 1] ? &profile->locks.at[locks[i + 1] - 1] : NULL);
}

bool causes_name(struct profile *profile, struct error *err)
{
	struct inspector inspector = { .profile = profile };

	if (!profile->wakers.len && !profile->locks.len)
		return true;
	vec_each (lock, &profile->locks)
		if (lock->binary && !profile_resolve_data(profile, lock->binary, err))
			return false;
	locks_name(&inspector);
	if (!inspector.failed)
		wakers_name(&inspector);
	return inspector_finish(&inspector) || fail_memory(err);
}
