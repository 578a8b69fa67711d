/* A thread has only one tracer, so a program that may trace itself would not run as it does alone.
 */
#pragma once

#include "recorder/core/tasks.h"

/* A mapped file that can call ptrace, other than libc; or NULL. `verdicts` is a cache. */
const struct object *ptrace_find_rival(const struct process *process, struct map *verdicts);
