/* One thread's time off the CPUs: what is known of its present wait, and how that is written. */
#pragma once

#include "recorder/sources/perf/missed_waits.h"
#include "recorder/sources/perf/run_queue.h"
#include "recorder/sources/perf/wait_stack.h"
#include "recorder/sources/perf/wakers.h"

/* Missed waits that come more often than this, but for a burst, are joined to come at that rate. */
#define GRAIN_NS (NS_PER_MS / 20)
#define GRAIN_BURST_NS (50 * NS_PER_MS)

/* What the threads share. */
struct waiters {
	struct wait_stacks stacks;
	struct waker_finder wakers;
	bool are_thinned; /* the kernel takes stacks at chosen switches, and tells of wake-ups */
	uint64_t spacing; /* of that choice, as it was last seen */
	uint64_t grain;	  /* of missed waits */
	uint64_t missed_until; /* if each had taken GRAIN_NS */
	uint64_t sliced_waits;
	struct map pools; /* by pid, the claims of its brief threads */
};

struct waiter {
	struct task task;
	uint32_t cpu;
	enum thread_state state;
	uint64_t since;	  /* on the pipeline's clock of recorded time */
	uint64_t seen_at; /* its last switch */
	uint64_t first_seen_at, exited_at;
	uint64_t place;	  /* of that switch, if the probe tells */
	uint64_t turn_at; /* when it could last be looked at */
	struct wait_stack stack;
	struct missed_waits missed;
	struct queue_time queue;
	/* It may have held a lock meanwhile, and the look that found that is confirmed later. */
	struct {
		struct range time;
		struct kept_stack stack;
	} last_seen;

	struct present_wait {
		uint64_t kind; /* before it was seen */
		struct look_timing seen_by;
		bool was_passed_over; /* by the kernel's choice */
		uint64_t woken_at, delay;
		double chance;	 /* that it was to be seen, where the kernel has said so */
		uint64_t number; /* that its slices share, if it has any that lack a waker */
	} wait;
};

void waiter_free(struct waiter *waiter);
/* Forgets what brief threads have left. */
void waiters_drop_pools(struct waiters *all);

/* It has not run from its last switch up to that time, so looks until then count. */
bool waiter_confirm(struct waiters *all, struct waiter *waiter, uint64_t time, struct error *err);
/* It has been woken, and may not have a CPU for a while. */
bool waiter_wake(struct waiters *all, struct waiter *waiter, const struct probe_report *wake,
		 struct error *err);

enum wait_part {
	WAIT_GOES_ON,
	WAIT_IS_CUT, /* no more will be known of it */
	WAIT_ENDS,
};

/* Accounts for its time up to then, and leaves it in the state that it has. */
bool waiter_account(struct waiters *all, struct waiter *waiter, uint64_t time, enum wait_part part,
		    struct error *err);
bool waiter_share_missed(struct waiters *all, struct waiter *waiter, enum share_extent extent,
			 struct error *err);
