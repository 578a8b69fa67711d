/*
 * Judges changes in bytes. Unlike time, they may be known exactly, and on one side only, so errors
 * are those of the plain figures and not of their logarithms.
 */
#pragma once

#include "reader/views/diff/stats.h"

/* The row has its means, which are not both zero. `alpha` is its chance of a false alarm. */
void stats_judge_bytes(const struct experiment *experiment, struct measure *row,
		       const double doubts[SIDES], double alpha);
