/* Ties each wait to the thread that ended it: as was recorded, or else as the times suggest. */
#pragma once

#include "reader/profile/activity.h"

/* The last step of activity_load(). False when out of memory. */
bool wakeups_link(struct activity *activity);

/* Whether it is on something that as a rule only another thread ends, such as a futex. */
bool stint_needs_waker(const struct profile *profile, const struct stint *wait);

/*
 * The wait of `waker` that outlasts `wait`, or NULL. A waker that was borrowed or guessed may have
 * one, and a chain that went on through it could go round for ever.
 */
const struct stint *stint_outlasting(const struct thread_activity *waker, const struct stint *wait);
