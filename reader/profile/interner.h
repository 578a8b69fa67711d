/* Gives each distinct site, node, context and bucket of a profile its index, as they are met. */
#pragma once

#include "reader/profile/profile.h"

/* NULL when out of memory, as the rest are false. The profile must be empty. */
struct interner *interner_new(struct profile *profile);
void interner_free(struct interner *interner);
/* Makes a live profile forget its sites, stacks and threads. Functions and dsos stay. */
bool interner_restart(struct profile *profile);

/*
 * Finds the node and the context of a sample, for a bucket that has its cost. One with no cost is
 * left as it is, but must be given all the same, since stacks build on each other.
 */
bool intern_sample(struct profile *profile, const struct sample *sample, struct bucket *bucket);
/* Only a sample's own waker and lock, as indices plus 1, or 0. */
bool intern_causes(struct profile *profile, const struct sample *sample, uint32_t *waker,
		   uint32_t *lock);
/* The samples that follow get this as their context's field; NULL is none. */
bool interner_set_field(struct profile *profile, const char *value);
/* Finds a context that is like one of this profile. Its strings may be anybody's. */
bool intern_context_copy(struct profile *profile, struct context context, uint32_t *index);
/* Adds it to the profile's own bucket for that node and context. */
bool intern_cost(struct profile *profile, const struct bucket *bucket);
/* Leaves the profile with no buckets. The caller frees them. */
struct buckets interner_take_buckets(struct profile *profile);
/* Moves `node` to its child for that site. */
bool intern_callee(struct profile *profile, uint32_t site, uint32_t *node);
/* As if the samples of `part`, which is of the same trace, came next. */
bool intern_profile(struct profile *profile, const struct profile *part);
