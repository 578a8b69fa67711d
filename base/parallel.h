/* Runs independent jobs on all the CPUs that the process may use. */
#pragma once

#include "base/util.h"

/* How many jobs can run at once. */
size_t parallel_width(void);

/* Calls job(context, i) for each i below `count`, lowest first, and returns when all are done. */
void parallel_for(size_t count, void (*job)(void *context, size_t index), void *context);
