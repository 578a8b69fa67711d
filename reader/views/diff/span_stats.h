/*
 * Judges the slow spans of a trace against its ordinary ones. They were chosen by their time, so
 * nearly all that they do takes longer: a row is to blame only if it grew by more than the others.
 */
#pragma once

#include "reader/views/diff/stats.h"

/* As stats_judge(), for measures that have their means. A run is a group of spans. */
bool stats_judge_spans(const struct experiment *experiment, struct measure *total,
		       struct measure *rows, size_t count, size_t stride);
