#include "recorder/sources/ptrace/ticker.h"

#include <sched.h>

/* Threads that have slept for this long take turns at being looked at, so many in a tick. */
#define IDLE_NS (100 * NS_PER_MS)
#define IDLE_PER_TICK 32
/* But none goes without a look for more than this part of the time that it has slept. */
#define LOOKS_PER_SLEEP 2
/* Among many threads, ticks are at least this far apart, so as to leave time for the stops. */
#define NS_PER_LOOK 20000
#define NS_PER_THREAD 200
/*
 * Stops that only stand in for samples need not keep up with a higher rate. While none finds a
 * deep stack they grow apart, to this part of the time since one did.
 */
#define STAND_IN_TICK_NS NS_PER_MS
#define LONGEST_STAND_IN_TICK_NS (8 * NS_PER_MS)
#define TICKS_PER_LULL 16
/* More than a timer takes to wake us. */
#define LATE_NS 20000

void ticker_mind_deadline(struct ticker *ticker, const struct tracee *tracee)
{
	if (tracee->repair.deadline && !tracee->is_interrupted)
		ticker->due = MIN(ticker->due, tracee->repair.deadline);
}

/* Of the threads that have lately run on the tracer's CPU, the last: only that one is sampled. */
struct displaced_thread {
	struct tracee *tracee;
	bool is_wanted, has_rivals;
	double last_run;
};

static void interrupt_displaced(struct displaced_thread displaced, bool is_late)
{
	if (!displaced.is_wanted)
		return;
	displaced.tracee->displacement = is_late ? DISPLACED_LATE : DISPLACED_BY_TIMER;
	tracee_interrupt(displaced.tracee);
}

static void keep_later(struct displaced_thread *kept, struct displaced_thread other)
{
	if (kept->tracee) {
		kept->has_rivals = other.has_rivals = true;
		kept->last_run = kept->last_run ?: tracee_read_last_run(kept->tracee);
		other.last_run = tracee_read_last_run(other.tracee);
		if (other.last_run < kept->last_run)
			return;
		if (!other.last_run)
			interrupt_displaced(*kept, false);
	}
	*kept = other;
}

static bool is_to_be_looked_at(const struct ticker *ticker, const struct tracee *tracee,
			       uint64_t due)
{
	uint64_t stride = ticker->tracees->threads.len / IDLE_PER_TICK + 1;

	/* If its own stop has made the tick late, it would be found at that place too often. */
	if (!tracee->is_chosen || !tracee->registers.word || tracee->is_interrupted ||
	    tracee->is_exiting || tracee->resumed_at > due)
		return false;
	return due <= tracee->active_at + IDLE_NS || (ticker->ticks + tracee->tid) % stride == 0 ||
	       due > tracee->unseen_since + (due - tracee->active_at) / LOOKS_PER_SLEEP;
}

static uint64_t stand_in_tick(const struct ticker *ticker, uint64_t now)
{
	uint64_t lull = now - MIN(now, ticker->tracees->sampler->last_deep_at);

	return MIN(MAX(lull / TICKS_PER_LULL, STAND_IN_TICK_NS), LONGEST_STAND_IN_TICK_NS);
}

/*
 * Ticks must not fall into step with the program. So they are uneven, and count from when the last
 * was due: one that is late comes when the program lets it.
 */
static uint64_t tick_after(struct ticker *ticker, uint64_t due, uint64_t now)
{
	uint64_t least = ticker->looks * NS_PER_LOOK + ticker->tracees->threads.len * NS_PER_THREAD;
	uint64_t wanted = MAX(ticker->tracees->sampler->tick_ns,
			      ticker->only_stands_in ? stand_in_tick(ticker, now) : 0);
	uint64_t length = MAX(MIN(wanted, LONGEST_TICK_NS), least);
	uint64_t next = due + (uint64_t)((0.75 + erand48(ticker->seed) / 2) * (double)length);

	return next > now ? next : next + ((now - next) / length + 1) * length;
}

struct tick {
	uint64_t now;
	unsigned cpu; /* the tracer's */
	bool has_asked, is_in_the_way;
	struct displaced_thread displaced;
};

static void look_at(struct ticker *ticker, struct tick *tick, struct tracee *tracee)
{
	struct ptrace_sampler *sampler = ticker->tracees->sampler;
	uint64_t cpu_ns = tracee->times.cpu_ns;
	bool is_wanted = sampler_look(sampler, tracee, tick->now) &&
			 (sampler->settings.on_cpu || sampler->settings.off_cpu);
	bool is_here = tracee->times.turns && tracee->status.cpu == tick->cpu;

	ticker->looks++;
	tracee->displacement = DISPLACED_NOT;
	if (is_wanted && (!is_here || tracee->was_asleep)) {
		tracee_interrupt(tracee);
		stop_finder_expect(ticker->finder, tracee->tid);
		tick->has_asked = true;
		tick->is_in_the_way |= is_here;
	} else if (is_here && tracee->times.cpu_ns != cpu_ns) {
		keep_later(&tick->displaced,
			   (struct displaced_thread){ .tracee = tracee, .is_wanted = is_wanted });
	}
}

bool ticker_tick(struct ticker *ticker, uint64_t now)
{
	struct tick tick = { .now = now, .cpu = sched_getcpu() };
	uint64_t due = ticker->due;

	ticker->due = tick_after(ticker, due, now);
	ticker->ticks++;
	ticker->tracees->sampler->is_crowded = ticker->tracees->threads.len >= IDLE_PER_TICK;
	ticker->looks = ticker->runners.len = 0;
	ticker->only_stands_in = true;
	map_each (entry, &ticker->tracees->threads) {
		struct tracee *tracee = entry->value.pointer;

		ticker->only_stands_in &= tracee->space->stands_in;
		if (tracee->repair.deadline && now >= tracee->repair.deadline)
			tracee_interrupt(tracee);
		ticker_mind_deadline(ticker, tracee);
		/* One that is stopped must wait for the rest of the looks, so those that ran come
		 * last. */
		if (is_to_be_looked_at(ticker, tracee, due) &&
		    (tracee->was_asleep || !vec_push(&ticker->runners, tracee)))
			look_at(ticker, &tick, tracee);
	}
	vec_each (tracee, &ticker->runners)
		look_at(ticker, &tick, *tracee);
	if (tick.displaced.is_wanted)
		sampler_announce_hold(ticker->tracees->sampler, tick.displaced.tracee);
	interrupt_displaced(tick.displaced, now > due + LATE_NS && (tick.displaced.has_rivals ||
								    ticker->has_seen_event));
	ticker->has_seen_event = false;
	return tick.has_asked && !tick.is_in_the_way && !tick.displaced.is_wanted;
}
