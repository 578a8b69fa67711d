/*
 * Writes the trace that a plan describes. The inputs take turns, a chunk at a time and the earliest
 * first, so the result is roughly in time order, and neither this nor its reader holds much of it.
 */
#pragma once

#include "reader/trace/merge/plan.h"

bool plan_write(struct plan *plan, int fd, struct error *err);
