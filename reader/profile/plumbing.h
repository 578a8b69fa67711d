/*
 * Folds an interpreter's plumbing out of the stacks that have Python frames, and an allocator's out
 * of those of the heap, so that no view need know of it. A folded stack is one more path in the
 * profile's tree, and the buckets move there. docs/report.md has the rules. All of these are false
 * when out of memory, and do nothing if the options ask for the interpreter.
 */
#pragma once

#include "reader/profile/profile.h"

/* Before resolving: takes from their binaries the sites that will be folded whatever their names.
 */
bool plumbing_skip_sites(struct profile *profile);
/* After naming, and before functions are made: folds the buckets, and drops frames left in none. */
bool plumbing_fold(struct profile *profile);
/* After that, for the bucket of a sample that is replayed. */
bool plumbing_fold_bucket(struct profile *profile, struct bucket *bucket);

void plumbing_free(struct plumbing *plumbing);
