/* A lock is named by its variable, or else by where it was first waited on. */
#pragma once

#include "reader/profile/inspector.h"

/* The locks' binaries must have been resolved. */
void locks_name(struct inspector *inspector);
/* Whether it is the end of a thread. This replaces the inspector's stack. */
bool lock_is_join(struct inspector *inspector, const struct lock *lock);
