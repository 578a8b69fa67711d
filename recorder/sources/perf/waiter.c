#include "recorder/sources/perf/waiter.h"

/* A thread that the tracer lets go has a CPU within this, unless others want that too. */
#define RESUMING_NS (NS_PER_MS / 5)
/* In a queue for a lock, a hold is told apart if it took at least this part of the wait. */
#define LEAST_HOLD 16
/* Root knows from the releases when a lock changed hands, unless the wait is written before. */
#define RELEASES_TELL_NS (NS_PER_SECOND / 4)
/* A thread that ends within this of its first wait is brief. */
#define BRIEF_NS (20 * NS_PER_MS)
#define PLACE_OF_PREEMPTIONS STATE_COUNT

struct waiter_writer {
	struct wait_writer writer;
	struct waiters *all;
	const struct waiter *waiter;
	uint64_t number;
};

void waiter_free(struct waiter *waiter)
{
	wait_stack_free(&waiter->stack);
	missed_waits_free(&waiter->missed);
	vec_free(&waiter->last_seen.stack.frames);
	free(waiter);
}

static bool write_wait(struct wait_writer *writer, const struct kept_wait *wait,
		       struct wait_time time, struct error *err)
{
	const struct waiter_writer *to = (struct waiter_writer *)writer;
	const struct wait_stacks *stacks = &to->all->stacks;
	struct wait_cause cause = { .lock = wait->cause.lock, .waker = wait->cause.waker.who };
	struct capture ready = { .time = time.end,
				 .weight = time.queued,
				 .cpu = to->waiter->cpu,
				 .pid = to->waiter->task.pid,
				 .tid = to->waiter->task.tid };
	struct capture blocked = ready;

	cause.waker.stack = kept_stack_record(&wait->cause.waker.stack);
	blocked.time -= MIN(time.end, time.queued);
	blocked.weight = time.blocked;
	blocked.cause = &cause;
	attributes_put(&blocked.attributes, ATTRIBUTE_WAIT, to->number);
	capture_set_waiting(&blocked, stacks->sampling, STATE_BLOCKED);
	capture_set_waiting(&ready, stacks->sampling, STATE_READY);
	return (!time.blocked ||
		pipeline_interval(stacks->pipeline, &blocked, &wait->stack, err)) &&
	       (!time.queued || pipeline_interval(stacks->pipeline, &ready, &wait->stack, err));
}

static struct waiter_writer writer_for(struct waiters *all, const struct waiter *waiter)
{
	return (struct waiter_writer){ .writer.write = write_wait, .all = all, .waiter = waiter };
}

void waiters_drop_pools(struct waiters *all)
{
	map_each (entry, &all->pools) {
		missed_waits_free(entry->value.pointer);
		free(entry->value.pointer);
	}
	map_free(&all->pools);
}

/* Looks are no fair sample of these, as it is a thread's birth that wakes the recorder. */
static bool pool_if_brief(struct waiters *all, struct waiter *waiter)
{
	struct missed_waits *pool;

	if (!all->are_thinned || !waiter->exited_at ||
	    waiter->exited_at > waiter->first_seen_at + BRIEF_NS ||
	    waiter->task.tid == waiter->task.pid || !waiter->missed.kinds.len)
		return true;
	pool = map_find_or_make(&all->pools, waiter->task.pid, 0, sizeof(*pool));
	return pool && missed_waits_pool(&waiter->missed, pool);
}

bool waiter_share_missed(struct waiters *all, struct waiter *waiter, enum share_extent extent,
			 struct error *err)
{
	struct waiter_writer to = writer_for(all, waiter);

	return (pool_if_brief(all, waiter) || fail_memory(err)) &&
	       missed_waits_share(&waiter->missed, extent, &to.writer, err);
}

static const struct kept_stack *known_stack(const struct waiter *waiter)
{
	return waiter->stack.is_known ? &waiter->stack.kept.stack : NULL;
}

/* 0 without the probe. A thread may be preempted anywhere, so that counts as one place. */
static uint64_t place_of(const struct waiter *waiter)
{
	return waiter->place && waiter->state == STATE_READY ? PLACE_OF_PREEMPTIONS : waiter->place;
}

/* Up to that time, or to its wake-up. Those that were passed over were not held up by the probe. */
static struct wait_shape shape_of(const struct waiter *waiter, uint64_t time)
{
	uint64_t length = MAX(time, waiter->wait.woken_at) - waiter->seen_at;

	return (struct wait_shape){ .place = place_of(waiter),
				    .length = length - MIN(length / 2, waiter->wait.delay) };
}

/* A wait that was seen by chance stands for those that a look, or the kernel, has passed over. */
static bool claim(struct waiter *waiter, struct wait_time time)
{
	const struct present_wait *wait = &waiter->wait;
	uint64_t length = time.blocked + time.queued;
	uint64_t unlooked = missed_waits_due(length, wait->seen_by.period, wait->seen_by.duration);
	double chance = wait->chance > 0 ? wait->chance : 1;
	uint64_t undisturbed = length - MIN(time.queued, wait->delay);
	uint64_t unchosen = (uint64_t)((double)(undisturbed + unlooked) * (1 - chance) / chance);
	const struct kept_wait *seen = &waiter->stack.kept;

	return (!unlooked || missed_waits_claim(&waiter->missed, wait->kind, seen, unlooked)) &&
	       (!waiter->place ||
		missed_waits_claim_like(&waiter->missed, shape_of(waiter, time.end), seen,
					unchosen));
}

/* Whether the end of the wait may say better who it was for. */
static bool lacks_waker(const struct waiters *all, const struct kept_cause *cause)
{
	const struct kept_waker *waker = &cause->waker;

	/* Only of a mutex is the holder as good as the one who will end the wait. */
	if (all->are_thinned && waker->who.kind == WAKER_HOLDER && cause->lock.kind != LOCK_MUTEX)
		return true;
	return !waker->who.kind ||
	       (waker_kind_is_thread(waker->who.kind) && !waker->stack.frames.len);
}

static bool take_wait(struct waiters *all, struct waiter *waiter, struct wait_time time,
		      enum wait_part part, struct error *err)
{
	struct present_wait *wait = &waiter->wait;
	struct waiter_writer to = writer_for(all, waiter);
	const struct kept_stack *stack = known_stack(waiter);
	struct kept_wait seen = waiter->stack.kept;
	bool is_missed = !wait_stack_is_complete(&waiter->stack);

	/* A look may have found it all the same, but the claims of others allow for that. */
	if (wait->was_passed_over && !wait->woken_at && part == WAIT_ENDS &&
	    time.blocked < MAX(all->spacing, LONG_WAIT_NS)) {
		stack = NULL;
		is_missed = true;
	}
	/* Only the stack is missing, and the wait is too long to go by what others were for. */
	if (is_missed && wait->woken_at && wait->woken_at >= waiter->seen_at + LONG_WAIT_NS) {
		stack = stack ?: missed_waits_known(&waiter->missed, waiter->place);
		seen.stack = stack ? *stack : (struct kept_stack){ .end = STACK_NOT_TAKEN };
	} else if (is_missed) {
		bool is_unseen = waiter->state == STATE_READY && !all->stacks.come_with_switches &&
				 !wait_stacks_is_python(&all->stacks, waiter->task.pid);
		uint64_t kind = is_unseen ? KIND_UNSEEN : missed_waits_kind(waiter->state, stack);

		if (!stack && waiter->place) {
			kind = missed_waits_kind_like(shape_of(waiter, time.end), time.end);
			stack = missed_waits_known(&waiter->missed, place_of(waiter));
		}
		all->missed_until = MIN(MAX(all->missed_until, time.end) + GRAIN_NS,
					time.end + 2 * GRAIN_BURST_NS);
		return missed_waits_add(&waiter->missed, kind, stack, time, all->grain) ||
		       fail_memory(err);
	}
	if (part == WAIT_GOES_ON && !wait->woken_at && lacks_waker(all, &seen.cause)) {
		seen.cause.waker = (struct kept_waker){};
		to.number = wait->number = wait->number ?: ++all->sliced_waits;
	} else {
		to.number = wait->number;
		wait->number = 0;
	}
	return (is_missed || claim(waiter, time) || fail_memory(err)) &&
	       write_wait(&to.writer, &seen, time, err);
}

/* When the tracer last held it, if that was in this wait; else 0. */
static uint64_t held_at(const struct waiters *all, const struct waiter *waiter)
{
	const struct thread *thread =
		map_get_pointer(&all->stacks.pipeline->tasks.threads, waiter->task.tid, 0);

	return thread && thread->held_at >= waiter->seen_at ? thread->held_at : 0;
}

static bool account(struct waiters *all, struct waiter *waiter, uint64_t time, enum wait_part part,
		    struct error *err)
{
	uint64_t woken_at = waiter->wait.woken_at, now, length, held, queued = 0;

	if (!pipeline_reach(all->stacks.pipeline, time, &now, err))
		return false;
	length = now - MIN(now, waiter->since);
	waiter->since += length;
	if (waiter->state == STATE_RUNNING)
		return true;
	if (!wait_stack_follow_holder(&all->stacks, &waiter->stack))
		return fail_memory(err);
	held = held_at(all, waiter);
	if (held) {
		if (waiter->state == STATE_BLOCKED)
			length = MIN(length, time - MIN(time, held));
		waiter->state = STATE_READY;
		wait_stack_leave_kernel(&all->stacks, &waiter->stack);
	}
	if (waiter->state == STATE_READY)
		queued = length;
	else if (woken_at)
		queued = MIN(length, time - MIN(time, woken_at));
	else if (part == WAIT_ENDS)
		queued = queue_time_guess(&waiter->queue, length);
	queue_time_explain(&waiter->queue, queued);
	if (held && length < RESUMING_NS)
		length = queued = 0;
	if (part != WAIT_ENDS)
		waiter->wait.seen_by.period = 0;
	/* Nothing is left for later when the thread will then have lost its name. */
	return (!length ||
		take_wait(all, waiter,
			  (struct wait_time){
				  .end = time, .blocked = length - queued, .queued = queued },
			  part, err)) &&
	       (!waiter->exited_at || waiter_share_missed(all, waiter, SHARE_ALL, err));
}

/* A lock that has changed hands between two looks is taken to have done so halfway. */
bool waiter_confirm(struct waiters *all, struct waiter *waiter, uint64_t time, struct error *err)
{
	struct wait_stack *stack = &waiter->stack;
	struct range span = { .start = waiter->seen_at, .end = time };

	while (waiter->state != STATE_RUNNING && stack->looks.len) {
		uint64_t changed_at = 0;

		if (!wait_stack_is_complete(stack))
			waiter->wait.kind = missed_waits_kind(waiter->state, known_stack(waiter));
		if (!wait_stack_confirm(&all->stacks, stack, waiter->state, span,
					&waiter->wait.seen_by, &changed_at, err))
			return false;
		if (!changed_at)
			break;
		if ((!all->are_thinned || changed_at > waiter->seen_at + RELEASES_TELL_NS) &&
		    !account(all, waiter, changed_at, WAIT_IS_CUT, err))
			return false;
		stack->cause_seen_at = 0;
	}
	return true;
}

bool waiter_account(struct waiters *all, struct waiter *waiter, uint64_t time, enum wait_part part,
		    struct error *err)
{
	return waiter_confirm(all, waiter, time, err) && account(all, waiter, time, part, err);
}

/* In a queue, the thread that passes the lock on may have had it for no time at all. */
static bool share_among_holders(struct waiters *all, struct waiter *waiter,
				const struct kept_waker *last, uint64_t time, struct error *err)
{
	struct kept_cause *cause = &waiter->stack.kept.cause;
	const struct lock_releases *releases =
		waker_note_release(&all->wakers, waiter->task.pid, cause->lock.address, time, last);
	uint64_t from = waiter->seen_at, least = (time - from) / LEAST_HOLD;

	if (!releases)
		return fail_memory(err);
	vec_each (release, releases) {
		if (release->time <= from + least || release->time >= time)
			continue;
		from = release->time;
		if (!kept_waker_copy(&cause->waker, &release->waker))
			return fail_memory(err);
		if (!account(all, waiter, from, WAIT_IS_CUT, err))
			return false;
	}
	return true;
}

/* Who gives up on a mutex has waited for its holder, and a tracer passes on a child's end. */
static bool tells_more(const struct waiters *all, const struct waiter *waiter, enum waker_kind kind)
{
	const struct kept_cause *cause = &waiter->stack.kept.cause;

	if (!cause->waker.who.kind || waker_kind_is_thread(kind))
		return kind;
	if (kind == WAKER_OUTSIDE && cause->waker.who.kind == WAKER_CHILD &&
	    cause_book_child_has_ended(&all->stacks.pipeline->causes, waiter->task.pid,
				       waiter->seen_at))
		return false;
	return kind && cause->lock.kind != LOCK_MUTEX && cause->lock.kind != LOCK_CHILD;
}

bool waiter_wake(struct waiters *all, struct waiter *waiter, const struct probe_report *wake,
		 struct error *err)
{
	struct kept_cause *cause = &waiter->stack.kept.cause;
	const struct kept_waker *waker;
	uint64_t time = wake->call.over.end, recorded;
	struct wait_cause told;

	all->spacing = wake->spacing;
	waiter->wait.chance = wake->chance;
	waiter->wait.delay = wake->delay;
	if (!waiter_confirm(all, waiter, time, err))
		return false;
	if (!waiter->stack.cause_seen_at) {
		call_reader_explain(all->stacks.calls, &wake->call, &told);
		cause->lock = told.lock;
		cause->waker.who = told.waker;
	}
	waker = waker_find(&all->wakers, all->stacks.pipeline, wake, err);
	if (!waker)
		return false;
	waiter->wait.woken_at = time;
	if (waiter->state == STATE_BLOCKED && lock_kind_has_address(cause->lock.kind) &&
	    waker->who.kind == WAKER_THREAD && !share_among_holders(all, waiter, waker, time, err))
		return false;
	if (!pipeline_reach(all->stacks.pipeline, time, &recorded, err))
		return false;
	return !tells_more(all, waiter, waker->who.kind) || kept_waker_copy(&cause->waker, waker) ||
	       fail_memory(err);
}
