/*
 * What each thread did from moment to moment: it ran with some stack, waited for a CPU, or was
 * blocked until something woke it. This is made of the samples that pass the profile's filter.
 */
#pragma once

#include "reader/profile/chosen_spans.h"

#define NO_THREAD UINT32_MAX
#define NO_CONTEXT UINT32_MAX
#define FULL_LOAD 0x8000

struct stint {
	struct range range;
	uint32_t node, context; /* NO_CONTEXT if no sample tells of it */
	uint32_t waker;		/* of one that is blocked: a thread, or NO_THREAD */
	/* Of one that runs. It is less than full only where waits were not recorded. */
	uint16_t load;
	uint8_t state;		    /* an enum thread_state; none if that is not known */
	bool is_partial : 1;	    /* a later one has the rest of its sample */
	bool is_waker_guessed : 1;  /* from who ran or ended just then */
	bool is_waker_doubtful : 1; /* the guess may well be a coincidence */
	bool is_awaited : 1;	    /* another thread was blocked behind it */
};

struct stints {
	struct stint *at;
	size_t len, cap;
};

struct thread_activity {
	struct thread_record thread; /* with its last name */
	struct range life;	     /* as far as it is known */
	bool has_start, has_end;
	uint32_t parent;       /* which started it, and has a lower index; or NO_THREAD */
	uint32_t earlier;      /* which had its tid before, or NO_THREAD */
	struct stints stints;  /* in order, and none overlaps another */
	struct stints samples; /* of the clock, while it is loaded */
};

struct run_activity {
	struct indices threads;
	uint32_t main; /* the thread that the recorder started, or NO_THREAD */
	bool has_waits;
};

struct activity {
	struct profile *profile;
	VEC(struct thread_activity) threads;
	VEC(struct run_activity) runs;
	struct map latest; /* an index plus 1, by run and tid */
};

/* It needs freeing whatever the result. */
bool activity_load(struct activity *activity, struct profile *profile, struct error *err);
void activity_free(struct activity *activity);

/* The thread that had the tid at that time, or NO_THREAD. */
uint32_t activity_find(const struct activity *activity, uint64_t run, uint64_t tid, uint64_t time);

/* Its time in the spans that are chosen or sorted by, or NULL. */
const struct span_pieces *activity_spans(const struct profile *profile,
					 const struct thread_activity *thread);

/* What was recorded of the waker of a stint that is blocked, or NULL. */
static inline const struct waker *stint_waker(const struct profile *profile,
					      const struct stint *stint)
{
	return context_waker(profile, &profile->contexts.at[stint->context]);
}

static inline enum waker_kind stint_waker_kind(const struct profile *profile,
					       const struct stint *stint)
{
	return stint_waker(profile, stint) ? stint_waker(profile, stint)->kind : WAKER_UNTOLD;
}

static inline const struct lock *stint_lock(const struct profile *profile,
					    const struct stint *stint)
{
	return context_lock(profile, &profile->contexts.at[stint->context]);
}
