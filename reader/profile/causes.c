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

struct waker_naming {
	struct inspector *inspector;
	struct map waiters;   /* by the name of a lock and a function that waited on it */
	struct map evidence;  /* by site and lock, to an enum hold_evidence for each frame there */
	struct map callees;   /* by site, to the name of the function that left it by a tail call */
	struct map functions; /* by dso and name */
};

static void waker_naming_free(struct waker_naming *naming)
{
	map_free(&naming->waiters);
	map_free(&naming->evidence);
	map_free(&naming->callees);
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

/* What a join waits for is all of a thread, whatever it was sampled in. It has such a frame. */
static const struct inline_frame *find_outermost(const struct frame_list *stack)
{
	size_t depth = stack->len - 1;

	while (stack->at[depth]->function->is_system)
		depth--;
	return stack->at[depth];
}

static const char *read_callee(struct inspector *inspector, const struct site *site)
{
	struct inspected_binary *binary = inspector_open(inspector, site->binary);
	uint64_t callee = binary ? lock_scanner_callee(&binary->scanner, site_address(site)) : 0;
	struct place place = PLACE_UNKNOWN;
	AUTO_FREE char *name = NULL;

	if (!callee)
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
 * caller's call still names it. Gives "" if no function is missing above `self`.
 */
static const char *find_tail_caller(struct waker_naming *naming, const struct inline_frame *self)
{
	struct inspector *inspector = naming->inspector;
	const struct site *site = &inspector->profile->sites.at[self->site];
	size_t depth = stack_own_depth(&inspector->stack);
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

static void name_waker(struct waker_naming *naming, struct waker *waker, const struct lock *lock)
{
	static const char *const names[WAKER_KIND_COUNT] = {
		[WAKER_TIMER] = "timer",     [WAKER_DISK] = "disk",
		[WAKER_NETWORK] = "network", [WAKER_INTERRUPT] = "interrupt",
		[WAKER_OUTSIDE] = "outside",
	};
	bool is_joined =
		waker->kind == WAKER_HOLDER && lock && lock_is_join(naming->inspector, lock);
	const struct inline_frame *frame = NULL;
	const char *name;

	if (waker->kind == WAKER_THREAD || waker->kind == WAKER_HOLDER)
		frame = inspector_expand(naming->inspector, waker->node);
	/* The interpreter's own functions do not say which script it was running. */
	if (!frame || naming->inspector->profile->sites.at[frame->site].role == ROLE_INTERPRETER) {
		name = waker_kind_is_thread(waker->kind) ? waker->thread.comm :
		       waker->kind < WAKER_KIND_COUNT	 ? names[waker->kind] :
							   NULL;
		waker->name = inspector_printf(naming->inspector, "[%s]",
					       name && *name ? name : "unknown");
	} else if (waker->kind == WAKER_THREAD && *(name = find_tail_caller(naming, frame))) {
		waker->name = name;
		waker->function = find_function(naming, frame->function->dso, name);
	} else {
		if (is_joined)
			frame = find_outermost(&naming->inspector->stack);
		else if (waker->kind == WAKER_HOLDER)
			frame = find_holder(naming, frame, lock);
		waker->function = frame->function;
		waker->name = frame->function->name;
	}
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
