/* `tr check`: verifies a trace or a bundle, and writes what survives of a damaged one. */
#pragma once

#include <stdio.h>

#include "reader/trace/input.h"

/*
 * Writes its findings to `out`. False only if the file cannot be judged or repaired. `repaired` may
 * be NULL. perf.data is judged by the trace that it becomes, which is also its repair.
 */
bool check_file(const char *path, const struct read_options *options, const char *repaired,
		FILE *out, const struct listener *listener, bool *is_sound, struct error *err);
