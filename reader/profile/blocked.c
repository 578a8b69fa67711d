#include "reader/profile/blocked.h"

#include "reader/profile/aggregate.h"
#include "reader/profile/libraries.h"

/* How many of a wait's callers are looked at. Further out, they say little about it. */
#define REACH 10
/* A thread that was busy for less of its time is idle. */
#define IDLE_PERCENT 5
/* Unless such threads together have more of the CPU time. */
#define MOST_IDLE_CPU_PERCENT 25
/* Then only those are idle that ran less than this, of what is usual among them. */
#define SPARE_PERCENT 10
/* A caller with less of the time that was not idle gets no place of its own. */
#define LEAST_PERCENT 1

struct thread_time {
	uint64_t ns, running_ns, busy_ns;
	size_t last_stack; /* an index plus 1, or 0 */
	bool is_idle, has_idled;
};

/* The blocked time of one bucket. */
struct blocked_stack {
	const struct bucket *bucket;
	uint32_t path;	    /* the outermost of its callers that is looked at */
	uint32_t lock_path; /* the outermost that is named for a lock, or 0 */
	const struct function *callee;
	struct thread_time *thread;
	struct thread_time *waker; /* or NULL */
	size_t earlier;		   /* of that thread: an index plus 1, or 0 */
	bool is_for_lock, is_for_disk, is_for_gil, is_for_child;
};

/* A node of the tree that leads from each function that waited up through its callers. */
struct wait_path {
	uint32_t inner; /* 0 for the function that waited */
	struct shown_call call;
	uint64_t ns;
};

struct blocked_work {
	const struct profile *profile;
	struct wait_summary *summary;
	struct arena arena;
	struct frame_list frames;
	VEC(struct blocked_stack) stacks;
	VEC(struct wait_path) paths; /* numbered from 1 */
	struct map threads, path_numbers, place_numbers, share_numbers;
	struct map lock_words; /* by function, 1 plus whether it is named for a lock */
	uint64_t least_ns;
};

static void blocked_work_free(struct blocked_work *work)
{
	arena_free(&work->arena);
	vec_free(&work->frames);
	vec_free(&work->stacks);
	vec_free(&work->paths);
	map_free(&work->threads);
	map_free(&work->path_numbers);
	map_free(&work->place_numbers);
	map_free(&work->share_numbers);
	map_free(&work->lock_words);
}

static struct thread_time *find_thread(struct blocked_work *work, uint64_t run,
				       const struct thread_record *thread)
{
	return arena_intern(&work->arena, &work->threads, run, thread->tid,
			    sizeof(struct thread_time));
}

static bool is_named_for_lock(struct blocked_work *work, const struct function *function)
{
	uintptr_t known = map_get(&work->lock_words, function->index, 0);

	if (!known) {
		known = 1 +
			(!function->is_unnamed && !dso_is_script(function->dso) &&
			 !function_is_of_kernel(function) &&
			 name_has_word(function->name, "lock|rwlock|mutex|flock|lockf|acquire|"));
		/* For lack of memory it is worked out again. */
		(void)!map_put(&work->lock_words, function->index, 0, known);
	}
	return known - 1;
}

/* The call that says most: pthread_mutex_lock, rather than the wrappers that lead there. */
static const struct function *find_callee(const struct frame_list *frames, size_t self)
{
	const struct function *called = NULL;

	if (self && !frames->at[self - 1]->function->is_system)
		return frames->at[self - 1]->function;
	for (size_t i = self; i--;) {
		const struct function *function = frames->at[i]->function;

		if (dso_is_system_library(function->dso) && !streq(function->name, "syscall"))
			return function;
		if (!called && !frames->at[i]->is_inlined)
			called = function;
	}
	return called;
}

static bool extend_path(struct blocked_work *work, struct blocked_stack *stack,
			struct shown_call call)
{
	uint32_t inner = stack->path;
	uint64_t below = inner ?: (uintptr_t)stack->callee;

	stack->path = map_intern(&work->path_numbers, below, (uintptr_t)call.function, &work->paths,
				 (struct wait_path){ .inner = inner, .call = call });
	if (stack->path)
		work->paths.at[stack->path - 1].ns += stack->bucket->cost.weight;
	return stack->path;
}

static bool add_callers(struct blocked_work *work, struct blocked_stack *stack, size_t self)
{
	const struct function *waiter = work->frames.at[self]->function;
	bool is_script = dso_is_script(waiter->dso);
	size_t reach = !is_script ? REACH : function_is_library_script(waiter) ? 2 : 1, last = self;

	for (size_t i = self; reach && i < work->frames.len; i++) {
		const struct function *function = work->frames.at[i]->function;

		/* All of Python's locks and queues wait in Condition.wait. */
		if (i > self && (is_script ? !dso_is_script(function->dso) ||
						     function_is_library_script(function) :
					     function->is_system || function->is_unnamed))
			continue;
		if (!extend_path(work, stack,
				 (struct shown_call){ .function = function,
						      .is_direct = i <= last + 1 }))
			return false;
		if (is_named_for_lock(work, function))
			stack->lock_path = stack->path;
		last = i;
		reach--;
	}
	return true;
}

static bool add_stack(struct blocked_work *work, const struct bucket *bucket,
		      struct thread_time *thread)
{
	const struct profile *profile = work->profile;
	const struct context *context = &profile->contexts.at[bucket->context];
	const struct waker *waker = context_waker(profile, context);
	enum lock_kind kind = context->lock ? context_lock(profile, context)->kind : LOCK_UNTOLD;
	struct blocked_stack stack = {
		.bucket = bucket,
		.thread = thread,
		.earlier = thread->last_stack,
		.is_for_child = kind == LOCK_CHILD,
		.is_for_lock = kind == LOCK_MUTEX || kind == LOCK_FILE_LOCK,
		.is_for_disk = kind == LOCK_FILE || (waker && waker->kind == WAKER_DISK),
	};
	const struct function *waiter;
	size_t self;

	if (!profile_expand(profile, bucket, &work->frames))
		return false;
	self = bucket_self_depth(profile, bucket, &work->frames);
	waiter = work->frames.at[self]->function;
	stack.is_for_gil = function_is_gil_wait(waiter);
	if (stack.is_for_gil) {
		work->summary->gil_ns += bucket->cost.weight;
		self += self + 1 < work->frames.len;
	}
	/* A script that waits on a futex with no library between them does so in Lock.acquire. */
	stack.is_for_lock |=
		stack.is_for_gil || (kind == LOCK_FUTEX && dso_is_script(waiter->dso) &&
				     !function_is_library_script(waiter));
	for (size_t i = 0; i < self; i++)
		stack.is_for_lock |= is_named_for_lock(work, work->frames.at[i]->function);
	stack.callee = find_callee(&work->frames, self);
	if (!add_callers(work, &stack, self))
		return false;
	if (stack.is_for_lock || stack.lock_path || stack.is_for_disk)
		thread->busy_ns += bucket->cost.weight;
	if (waker && waker_kind_is_thread(waker->kind) &&
	    !(stack.waker = find_thread(work, context->thread.run, &waker->thread)))
		return false;
	thread->last_stack = work->stacks.len + 1;
	return vec_push(&work->stacks, stack);
}

static bool hardly_ran(const struct thread_time *thread)
{
	return percent_of(thread->busy_ns, thread->ns) < IDLE_PERCENT;
}

/* Where very many threads share the work, each hardly runs. */
static void find_idle_threads(const struct blocked_work *work)
{
	uint64_t longest_ns = 0, running_ns = 0, idle_running_ns = 0;
	double squares = 0;

	map_each (entry, &work->threads) {
		struct thread_time *thread = entry->value.pointer;

		thread->is_idle = hardly_ran(thread);
		longest_ns = MAX(longest_ns, thread->ns);
		running_ns += thread->running_ns;
		if (thread->is_idle) {
			idle_running_ns += thread->running_ns;
			squares += (double)thread->running_ns * (double)thread->running_ns;
		}
	}
	if (percent_of(idle_running_ns, longest_ns) < IDLE_PERCENT ||
	    percent_of(idle_running_ns, running_ns) <= MOST_IDLE_CPU_PERCENT)
		return;
	map_each (entry, &work->threads) {
		struct thread_time *thread = entry->value.pointer;

		/* The mean is weighted by CPU time, so that spare threads do not lower it. */
		thread->is_idle &=
			percent_of(thread->running_ns,
				   (uint64_t)(squares / (double)idle_running_ns)) < SPARE_PERCENT;
	}
}

/* Whoever starts a command that does nothing but wait wants to know what for. */
static void rouse_commands(struct blocked_work *work)
{
	vec_each (run, &work->profile->trace.runs) {
		struct thread_time *main = map_get_pointer(
			&work->threads, run - work->profile->trace.runs.at, run->pid);

		if (main)
			main->is_idle = false;
	}
}

/*
 * One that sleeps while others wait for it is not idle, however little it runs. But a server is not
 * kept busy by the script that started it.
 */
static bool rouse_wakers(struct blocked_work *work)
{
	AUTO_VEC VEC(struct thread_time *) busy = {};
	bool is_all_idle = true;

	map_each (entry, &work->threads) {
		const struct thread_time *thread = entry->value.pointer;

		is_all_idle &= thread->is_idle;
	}
	if (is_all_idle)
		rouse_commands(work);
	map_each (entry, &work->threads) {
		struct thread_time *thread = entry->value.pointer;

		if (!thread->is_idle && !vec_push(&busy, thread))
			return false;
	}
	while (busy.len) {
		for (size_t at = busy.at[--busy.len]->last_stack; at && at <= work->stacks.len;
		     at = work->stacks.at[at - 1].earlier) {
			const struct blocked_stack *stack = &work->stacks.at[at - 1];
			struct thread_time *waker = stack->waker;

			if (!waker || !waker->is_idle || (stack->is_for_child && !is_all_idle))
				continue;
			waker->busy_ns += stack->bucket->cost.weight;
			waker->is_idle = hardly_ran(waker);
			if (!waker->is_idle && !vec_push(&busy, waker))
				return false;
		}
	}
	return true;
}

static bool is_idle(const struct blocked_stack *stack)
{
	return stack->thread->is_idle && !stack->is_for_lock && !stack->lock_path &&
	       !stack->is_for_disk && !stack->is_for_child;
}

/* Whether that caller is needed to say what the wait was. `shown` are those that are so far. */
static bool tells_wait(const struct blocked_work *work, const struct blocked_stack *stack,
		       uint32_t number, size_t shown)
{
	const struct wait_path *path = &work->paths.at[number - 1];
	const struct wait_path *inner = &work->paths.at[path->inner - 1];

	if (dso_is_script(path->call.function->dso))
		return true;
	if (stack->lock_path)
		return number == stack->lock_path || path->inner == stack->lock_path;
	if (inner->call.function->is_unnamed)
		return true;
	if (stack->is_for_lock || path->ns < work->least_ns)
		return false;
	/* Any other caller shows a wait to be generic, but only a large one splits it again. */
	return inner->ns - path->ns > (shown == 1 ? 0 : work->least_ns);
}

/* Fills in the place's calls, and gives the path of the outermost. */
static uint32_t choose_calls(const struct blocked_work *work, const struct blocked_stack *stack,
			     struct wait_place *place)
{
	uint32_t numbers[REACH], last = 0;
	size_t count = 0;

	for (uint32_t at = stack->path; at; at = work->paths.at[at - 1].inner)
		numbers[count++] = at;
	while (count-- && place->call_count < MOST_SHOWN_CALLS) {
		const struct wait_path *path = &work->paths.at[numbers[count] - 1];

		if (last && !tells_wait(work, stack, numbers[count], place->call_count))
			continue;
		place->calls[place->call_count] = path->call;
		place->calls[place->call_count++].is_direct &= path->inner == last;
		last = numbers[count];
	}
	return last;
}

static bool add_share(struct blocked_work *work, uint64_t key, struct cause_shares *shares,
		      const char *name, uint64_t ns)
{
	size_t number = map_intern(&work->share_numbers, key, (uintptr_t)name, shares,
				   (struct cause_share){ .name = name });

	if (number)
		shares->at[number - 1].ns += ns;
	return number;
}

static bool add_to_place(struct blocked_work *work, const struct blocked_stack *stack)
{
	const struct profile *profile = work->profile;
	const struct context *context = &profile->contexts.at[stack->bucket->context];
	/* The GIL's futexes and timeouts would only hide that it is the GIL. */
	const struct waker *waker = stack->is_for_gil ? NULL : context_waker(profile, context);
	const struct lock *lock = stack->is_for_gil ? NULL : context_lock(profile, context);
	struct wait_place model = { .callee = stack->callee, .is_idle = is_idle(stack) }, *place;
	uint64_t where = (uint64_t)choose_calls(work, stack, &model) << 1 | model.is_idle;
	/* A server has a socket for each client, and they are all one wait. */
	uintptr_t on = lock && stack->is_for_lock ? (uintptr_t)lock->name : 0;
	uint64_t number =
		map_intern(&work->place_numbers, where, on, &work->summary->places, model);
	uint64_t ns = stack->bucket->cost.weight;

	if (!number)
		return false;
	place = &work->summary->places.at[number - 1];
	place->ns += ns;
	place->is_for_child |= stack->is_for_child;
	if (waker && stack->is_for_lock && waker_kind_is_thread(waker->kind))
		place->held_ns += ns;
	return (!lock || add_share(work, 2 * number, &place->locks, lock->name, ns)) &&
	       (!waker || add_share(work, 2 * number + 1, &place->wakers, waker->name, ns));
}

static int compare_shares(const void *left, const void *right)
{
	const struct cause_share *a = left, *b = right;

	return COMPARE(b->ns, a->ns) ?: strcmp(a->name, b->name);
}

static int compare_places(const void *left, const void *right)
{
	const struct wait_place *a = left, *b = right;

	return COMPARE(b->ns, a->ns) ?:
				       strcmp(a->calls[a->call_count - 1].function->name,
					      b->calls[b->call_count - 1].function->name);
}

static bool add_buckets(struct blocked_work *work)
{
	const struct profile *profile = work->profile;

	vec_each (bucket, &profile->buckets) {
		const struct context *context = &profile->contexts.at[bucket->context];
		enum thread_state state = context_state(context);
		struct thread_time *thread;

		if (!bucket_is_of(profile, bucket, &profile->trace.wall))
			continue;
		thread = find_thread(work, context->thread.run, &context->thread);
		if (!thread || (state == STATE_BLOCKED && !add_stack(work, bucket, thread)))
			return false;
		thread->ns += bucket->cost.weight;
		thread->running_ns += state == STATE_RUNNING ? bucket->cost.weight : 0;
		thread->busy_ns += state != STATE_BLOCKED ? bucket->cost.weight : 0;
	}
	return true;
}

bool wait_summary_make(struct wait_summary *summary, const struct profile *profile)
{
	AUTO(blocked_work_free)
	struct blocked_work work = { .profile = profile, .summary = summary };
	uint64_t busy_ns = 0;

	if (!add_buckets(&work))
		return false;
	find_idle_threads(&work);
	if (!rouse_wakers(&work))
		return false;
	vec_each (stack, &work.stacks) {
		*(is_idle(stack) ? &summary->idle_ns : &busy_ns) += stack->bucket->cost.weight;
		summary->idle_threads += is_idle(stack) && !stack->thread->has_idled;
		stack->thread->has_idled |= is_idle(stack);
	}
	work.least_ns = (busy_ns ?: summary->idle_ns) / 100 * LEAST_PERCENT;
	vec_each (stack, &work.stacks)
		if (!add_to_place(&work, stack))
			return false;
	vec_each (place, &summary->places) {
		vec_sort(&place->locks, compare_shares);
		vec_sort(&place->wakers, compare_shares);
	}
	vec_sort(&summary->places, compare_places);
	return true;
}

void wait_summary_free(struct wait_summary *summary)
{
	vec_each (place, &summary->places) {
		vec_free(&place->locks);
		vec_free(&place->wakers);
	}
	vec_free(&summary->places);
}
