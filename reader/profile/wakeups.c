#include "reader/profile/wakeups.h"

/*
 * How long before a wait's end its waker may have stopped. Without root a wait lasts until the
 * thread has a CPU again, which on a busy machine takes a while.
 */
#define NEAR_NS (NS_PER_MS / 4)
#define FAR_NS (50 * NS_PER_MS)
/* And how long after: its stint may last until its next sample. */
#define LATER_NS NS_PER_MS
/* Of those on either side of a wait's end. */
#define MOST_LOOKED_AT 16

/* The end of a thread, or of a stint in which it ran. */
struct ending {
	struct range range; /* it starts at that end */
	uint32_t thread;
};

struct endings {
	struct ending *at;
	size_t len, cap;
	bool are_exits;
};

static enum lock_kind lock_kind_of(const struct profile *profile, const struct stint *wait)
{
	return stint_lock(profile, wait) ? stint_lock(profile, wait)->kind : LOCK_UNTOLD;
}

bool stint_needs_waker(const struct profile *profile, const struct stint *wait)
{
	enum lock_kind kind = lock_kind_of(profile, wait);

	return lock_kind_has_address(kind) || kind == LOCK_PIPE || kind == LOCK_CHILD ||
	       kind == LOCK_FILE_LOCK;
}

const struct stint *stint_outlasting(const struct thread_activity *waker, const struct stint *wait)
{
	const struct stint *then = ranges_find(&waker->stints, wait->range.end - 1);

	return then && then->state == STATE_BLOCKED && then->range.end > wait->range.end ? then :
											   NULL;
}

static bool add_ending(struct endings *endings, uint64_t time, uint32_t thread)
{
	return vec_push(endings, (struct ending){ .range.start = time, .thread = thread });
}

static bool list_endings(const struct activity *activity, const struct run_activity *run,
			 struct endings *exits, struct endings *stops)
{
	vec_each (index, &run->threads) {
		const struct thread_activity *thread = &activity->threads.at[*index];

		if (thread->has_end && !add_ending(exits, thread->life.end, *index))
			return false;
		vec_each (stint, &thread->stints)
			if (stint->state == STATE_RUNNING &&
			    !add_ending(stops, stint->range.end, *index))
				return false;
	}
	vec_sort(exits, range_compare);
	vec_sort(stops, range_compare);
	return true;
}

static bool could_wake(const struct activity *activity, uint32_t waker, uint32_t waiter,
		       const struct stint *wait, uint64_t before)
{
	const struct thread_activity *a = &activity->threads.at[waker];
	const struct thread_activity *b = &activity->threads.at[waiter];
	enum lock_kind kind = lock_kind_of(activity->profile, wait);
	size_t rank;

	if (waker == waiter || (kind == LOCK_CHILD && a->thread.pid == b->thread.pid) ||
	    (kind == LOCK_MUTEX && a->thread.pid != b->thread.pid))
		return false;
	if (a->has_end && a->life.end <= wait->range.end)
		return true;
	/* Not one that only began to run then, or had stopped before the wait. */
	rank = ranges_rank(&a->stints, wait->range.end - 1);
	if (rank && a->stints.at[rank - 1].state == STATE_BLOCKED)
		return a->stints.at[rank - 1].range.start > wait->range.start &&
		       wait->range.end - a->stints.at[rank - 1].range.start <= before;
	return a->life.start < wait->range.end && a->life.end > wait->range.start;
}

/* The thread of the ending that is nearest to the wait's, and at most `before` earlier. */
static uint32_t nearest(const struct activity *activity, const struct endings *endings,
			uint32_t waiter, const struct stint *wait, uint64_t before)
{
	uint64_t end = wait->range.end, least = UINT64_MAX;
	size_t rank = ranges_rank(endings, end);
	uint32_t best = NO_THREAD;

	for (size_t i = rank - MIN(rank, MOST_LOOKED_AT);
	     i < MIN(rank + MOST_LOOKED_AT, endings->len); i++) {
		uint64_t time = endings->at[i].range.start;
		uint64_t distance = i < rank ? end - time : time - end;

		if (distance < least && distance <= (i < rank ? before : LATER_NS) &&
		    time > wait->range.start &&
		    could_wake(activity, endings->at[i].thread, waiter, wait,
			       endings->are_exits ? 0 : before)) {
			least = distance;
			best = endings->at[i].thread;
		}
	}
	return best;
}

/* Whether its waker was blocked soon after, as one that hands work over is. */
static bool stops_by(const struct activity *activity, const struct stint *wait)
{
	const struct stint *then = wait->waker == NO_THREAD ?
					   NULL :
					   ranges_find(&activity->threads.at[wait->waker].stints,
						       wait->range.end + NEAR_NS);

	return then && then->state == STATE_BLOCKED;
}

/* Whether its waker is of another process than the waiter's, and no child of that. */
static bool is_of_stranger(const struct activity *activity, uint32_t waiter,
			   const struct stint *wait)
{
	const struct thread_activity *waker = &activity->threads.at[wait->waker];
	uint64_t pid = activity->threads.at[waiter].thread.pid;

	return waker->thread.pid != pid && (waker->parent == NO_THREAD ||
					    activity->threads.at[waker->parent].thread.pid != pid);
}

/*
 * Where the recorder tells of locks, a wait with none may be a sleep that it missed. On a busy
 * machine that ends just when some stranger gives up the CPU.
 */
static bool guess_wakers(struct activity *activity, const struct run_activity *run)
{
	const struct profile *profile = activity->profile;
	AUTO_VEC struct endings exits = { .are_exits = true };
	AUTO_VEC struct endings stops = {};

	if (!list_endings(activity, run, &exits, &stops))
		return false;
	vec_each (index, &run->threads) {
		vec_each (wait, &activity->threads.at[*index].stints) {
			bool needs_waker;

			if (wait->state != STATE_BLOCKED || stint_waker_kind(profile, wait))
				continue;
			needs_waker = stint_needs_waker(profile, wait);
			wait->waker = nearest(activity, &exits, *index, wait,
					      needs_waker || !stint_lock(profile, wait) ? FAR_NS :
											  NEAR_NS);
			if (wait->waker == NO_THREAD) {
				wait->waker = nearest(activity, &stops, *index, wait,
						      needs_waker ? FAR_NS : NEAR_NS);
				wait->is_waker_doubtful = !needs_waker && !stops_by(activity, wait);
			}
			wait->is_waker_guessed = wait->waker != NO_THREAD;
			wait->is_waker_doubtful |= wait->is_waker_guessed && profile->locks.len &&
						   !lock_kind_of(profile, wait) &&
						   is_of_stranger(activity, *index, wait);
		}
	}
	return true;
}

/* Returns whether any wait has no waker of any kind. */
static bool find_wakers(struct activity *activity, const struct run_activity *run)
{
	bool has_untold = false;

	vec_each (index, &run->threads) {
		vec_each (wait, &activity->threads.at[*index].stints) {
			const struct waker *waker;

			if (wait->state != STATE_BLOCKED)
				continue;
			waker = stint_waker(activity->profile, wait);
			has_untold |= !waker || !waker->kind;
			if (waker && waker_kind_is_thread(waker->kind))
				wait->waker = activity_find(activity, run - activity->runs.at,
							    waker->thread.tid, wait->range.end);
			if (wait->waker == *index)
				wait->waker = NO_THREAD;
		}
	}
	return has_untold;
}

/* The last wait that the waker came out of before it ended this one. */
static void mark_awaited(struct thread_activity *waker, const struct stint *wait)
{
	size_t rank = ranges_rank(&waker->stints, wait->range.end - 1);

	for (size_t i = rank; i && rank - i < MOST_LOOKED_AT; i--) {
		struct stint *stint = &waker->stints.at[i - 1];

		if (stint->range.end <= wait->range.start)
			return;
		if (stint->state == STATE_BLOCKED && stint->range.end <= wait->range.end) {
			stint->is_awaited = true;
			return;
		}
	}
}

bool wakeups_link(struct activity *activity)
{
	vec_each (run, &activity->runs)
		if (find_wakers(activity, run) && run->threads.len > 1 &&
		    !guess_wakers(activity, run))
			return false;
	vec_each (thread, &activity->threads)
		vec_each (wait, &thread->stints)
			if (wait->waker != NO_THREAD)
				mark_awaited(&activity->threads.at[wait->waker], wait);
	return true;
}
