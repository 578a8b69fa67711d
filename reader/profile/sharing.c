#include "reader/profile/sharing.h"

#include "reader/profile/wakeups.h"

#define LONGEST_CHAIN 256
/* Time that no thread accounts for is given in pieces of at least this. */
#define LEAST_UNCLAIMED_NS NS_PER_MS

/* Of the waits at a moment, the first to end among those of the first rank that has any wins. */
enum wait_rank {
	RANK_AWAITED, /* a thread is behind it, or it is for the disk or the outside */
	RANK_LONELY,  /* a timer that holds up nobody else */
	RANK_BEHIND,  /* it waits for another thread */
	RANK_IDLE,    /* nothing ever came of it */
	RANK_COUNT,
};

struct due {
	uint64_t time;
	uint32_t thread;
};

/* A binary heap, with the earliest first. */
struct due_queue {
	struct due *at;
	size_t len, cap;
};

struct thread_share {
	size_t next; /* the stint that it is in, or that comes next */
	bool is_within;
	double since;	      /* the clock of its state when that stint began */
	double ns, sample_ns; /* that it has not yet been given, for a stint and for a sample */
};

/*
 * All who run gain at the same rate, so one clock tells what each has gained, and a moment costs
 * the same however many threads there are.
 */
struct sharing {
	const struct activity *activity;
	const struct run_activity *run;
	VEC(struct thread_share) threads; /* from the run's first on */
	struct due_queue changes, waits[RANK_COUNT];
	uint64_t now, load, ready;
	double running_clock, ready_clock;
	double unclaimed, rounding;
	share_taker *take;
	void *context;
};

static void sharing_free(struct sharing *sharing)
{
	vec_free(&sharing->threads);
	vec_free(&sharing->changes);
	for (enum wait_rank rank = 0; rank < RANK_COUNT; rank++)
		vec_free(&sharing->waits[rank]);
}

static bool is_sooner(struct due a, struct due b)
{
	return a.time != b.time ? a.time < b.time : a.thread < b.thread;
}

static bool queue_push(struct due_queue *queue, uint64_t time, uint32_t thread)
{
	struct due due = { .time = time, .thread = thread };
	size_t i = queue->len;

	if (!vec_push(queue, due))
		return false;
	for (; i && is_sooner(due, queue->at[(i - 1) / 2]); i = (i - 1) / 2)
		queue->at[i] = queue->at[(i - 1) / 2];
	queue->at[i] = due;
	return true;
}

static void queue_pop(struct due_queue *queue)
{
	struct due last = queue->at[--queue->len];
	size_t i = 0;

	for (size_t child = 1; child < queue->len; i = child, child = 2 * i + 1) {
		child +=
			child + 1 < queue->len && is_sooner(queue->at[child + 1], queue->at[child]);
		if (!is_sooner(queue->at[child], last))
			break;
		queue->at[i] = queue->at[child];
	}
	queue->at[i] = last;
}

static void queue_expire(struct due_queue *queue, uint64_t now)
{
	while (queue->len && queue->at->time <= now)
		queue_pop(queue);
}

static struct thread_share *share_of(const struct sharing *sharing, uint32_t thread)
{
	return &sharing->threads.at[thread - *sharing->run->threads.at];
}

/* NULL if it is in none. */
static const struct stint *present_stint(const struct sharing *sharing, uint32_t thread)
{
	const struct thread_share *share = share_of(sharing, thread);

	return share->is_within ? &sharing->activity->threads.at[thread].stints.at[share->next] :
				  NULL;
}

static enum wait_rank rank_of(const struct sharing *sharing, const struct thread_activity *thread,
			      const struct stint *wait)
{
	const struct profile *profile = sharing->activity->profile;
	enum waker_kind kind;

	if (wait->state != STATE_BLOCKED)
		return RANK_LONELY;
	kind = stint_waker_kind(profile, wait);
	if (wait == vec_last(&thread->stints) && !wait->is_awaited)
		return RANK_IDLE;
	if ((wait->waker != NO_THREAD && !wait->is_waker_guessed) ||
	    (!kind && stint_needs_waker(profile, wait)))
		return RANK_BEHIND;
	return wait->is_awaited || kind > WAKER_TIMER ? RANK_AWAITED : RANK_LONELY;
}

/* A ticker that waits for a CPU holds up no more than it did while it slept. */
static bool is_ready(const struct sharing *sharing, const struct thread_activity *thread,
		     const struct stint *stint)
{
	return stint->state == STATE_READY &&
	       (stint == thread->stints.at || stint[-1].state != STATE_BLOCKED ||
		rank_of(sharing, thread, stint - 1) != RANK_LONELY);
}

/*
 * Whether it is sure enough to be what the command waits for. A server's main thread waits on its
 * sockets all the time, while its workers wait for what matters.
 */
static bool ends_chain(const struct profile *profile, const struct stint *wait, bool is_of_main)
{
	enum waker_kind kind = stint_waker_kind(profile, wait);
	const struct lock *lock = stint_lock(profile, wait);

	if (!kind && stint_needs_waker(profile, wait))
		return false;
	if (!is_of_main || kind == WAKER_DISK)
		return true;
	return kind <= WAKER_TIMER && (!lock || lock_kind_has_address(lock->kind));
}

/* The thread at the end of the chain of waits that begins with the command's, or NO_THREAD. */
static uint32_t follow_main(const struct sharing *sharing)
{
	const struct activity *activity = sharing->activity;
	uint32_t thread = sharing->run->main;
	uint64_t until = UINT64_MAX;

	for (size_t depth = 0; thread != NO_THREAD && depth < LONGEST_CHAIN; depth++) {
		const struct thread_activity *at = &activity->threads.at[thread];
		const struct stint *wait = present_stint(sharing, thread);

		if (!wait && sharing->now < at->life.start) {
			thread = at->parent;
			continue;
		}
		if (!wait || wait->state != STATE_BLOCKED)
			return wait ? thread : NO_THREAD;
		if (wait->range.end > until)
			break;
		if (wait->waker == NO_THREAD)
			return ends_chain(activity->profile, wait, !depth) ? thread : NO_THREAD;
		until = wait->range.end;
		thread = wait->waker;
	}
	return NO_THREAD;
}

static uint32_t choose_wait(struct sharing *sharing)
{
	uint32_t thread = follow_main(sharing);

	for (enum wait_rank rank = 0; thread == NO_THREAD && rank < RANK_COUNT; rank++) {
		queue_expire(&sharing->waits[rank], sharing->now);
		if (sharing->waits[rank].len)
			thread = sharing->waits[rank].at->thread;
	}
	return thread;
}

/* What rounding takes from one is given to the next, so that the sum is the wall time. */
static bool give(struct sharing *sharing, const struct thread_activity *thread,
		 const struct stint *stint, double *ns)
{
	double due = *ns + sharing->rounding;
	uint64_t whole = *ns > 0 && due > 0 ? (uint64_t)MIN(due + 0.5, 0x1p63) : 0;

	sharing->rounding = due - (double)whole;
	*ns = 0;
	return !whole || sharing->take(sharing->context, thread, stint, sharing->now, whole);
}

static bool pass_time(struct sharing *sharing, uint64_t until)
{
	double ns = (double)(until - sharing->now), load = (double)sharing->load / FULL_LOAD;
	uint32_t waiter;

	if (sharing->load) {
		sharing->running_clock += ns / MAX(load, 1);
		sharing->unclaimed += ns * MAX(1 - load, 0);
	} else if (sharing->ready) {
		sharing->ready_clock += ns / (double)sharing->ready;
	} else if ((waiter = choose_wait(sharing)) != NO_THREAD) {
		share_of(sharing, waiter)->ns += ns;
	} else {
		sharing->unclaimed += ns;
	}
	sharing->now = until;
	return sharing->unclaimed < LEAST_UNCLAIMED_NS ||
	       give(sharing, NULL, NULL, &sharing->unclaimed);
}

static bool enter(struct sharing *sharing, uint32_t index)
{
	const struct thread_activity *thread = &sharing->activity->threads.at[index];
	struct thread_share *share = share_of(sharing, index);
	const struct stint *stint = &thread->stints.at[share->next];

	share->is_within = true;
	if (stint->state == STATE_RUNNING) {
		sharing->load += stint->load;
		share->since = sharing->running_clock;
	} else if (is_ready(sharing, thread, stint)) {
		sharing->ready++;
		share->since = sharing->ready_clock;
	} else {
		struct due_queue *waits = &sharing->waits[rank_of(sharing, thread, stint)];

		queue_expire(waits, sharing->now);
		if (!queue_push(waits, stint->range.end, index))
			return false;
	}
	return queue_push(&sharing->changes, stint->range.end, index);
}

/* The parts of a sample that lie between short waits are given as one, as it was taken. */
static bool leave(struct sharing *sharing, uint32_t index)
{
	const struct thread_activity *thread = &sharing->activity->threads.at[index];
	struct thread_share *share = share_of(sharing, index);
	const struct stint *stint = &thread->stints.at[share->next++];
	double *ns = stint->state == STATE_RUNNING && stint->context != NO_CONTEXT ?
			     &share->sample_ns :
			     &share->ns;

	share->is_within = false;
	if (stint->state == STATE_RUNNING) {
		sharing->load -= stint->load;
		*ns += (sharing->running_clock - share->since) * stint->load / FULL_LOAD;
	} else if (is_ready(sharing, thread, stint)) {
		sharing->ready--;
		*ns += sharing->ready_clock - share->since;
	}
	return stint->is_partial || give(sharing, thread, stint, ns);
}

static bool change(struct sharing *sharing, uint32_t index)
{
	const struct stints *stints = &sharing->activity->threads.at[index].stints;
	struct thread_share *share = share_of(sharing, index);

	if (share->is_within && !leave(sharing, index))
		return false;
	if (share->next == stints->len)
		return true;
	if (stints->at[share->next].range.start <= sharing->now)
		return enter(sharing, index);
	return queue_push(&sharing->changes, stints->at[share->next].range.start, index);
}

static bool advance(struct sharing *sharing, uint64_t until, bool counts)
{
	for (;;) {
		bool has_change = sharing->changes.len && sharing->changes.at->time <= until;
		struct due due = has_change ? *sharing->changes.at : (struct due){ .time = until };

		if (counts && due.time > sharing->now && !pass_time(sharing, due.time))
			return false;
		sharing->now = MAX(sharing->now, due.time);
		if (!has_change)
			return true;
		queue_pop(&sharing->changes);
		if (!change(sharing, due.thread))
			return false;
	}
}

bool activity_share(const struct activity *activity, const struct run_activity *run,
		    const struct time_windows *windows, share_taker *take, void *context)
{
	AUTO(sharing_free)
	struct sharing sharing = {
		.activity = activity, .run = run, .take = take, .context = context
	};

	if (run->threads.len &&
	    !vec_extend(&sharing.threads, *vec_last(&run->threads) - *run->threads.at + 1))
		return false;
	vec_each (index, &run->threads)
		if (!change(&sharing, *index))
			return false;
	vec_each (window, windows)
		if (!advance(&sharing, window->start, false) ||
		    !advance(&sharing, window->end, true))
			return false;
	return give(&sharing, NULL, NULL, &sharing.unclaimed) &&
	       advance(&sharing, UINT64_MAX, false);
}
