/*
 * The chain of processes that determined how long a run took. It is found from the end backward:
 * through wakers where waits were recorded, and through exits and forks in any case.
 */
#pragma once

#include "reader/profile/processes.h"
#include "reader/profile/profile.h"

struct critical_step {
	struct range range;
	uint32_t process; /* an index of the processes' */
};

/* Run by run, and in order of time. A process has a step for each time that the path is in it. */
struct critical_path {
	struct critical_step *at;
	size_t len, cap;
};

/*
 * `processes` must be weighed. A run of one process has no steps. To follow wakers reads the
 * trace again, and is not done if the profile has a filter. The caller frees the vector.
 */
bool critical_path_find(struct critical_path *path, struct profile *profile,
			const struct processes *processes, bool follows_wakers, struct error *err);
