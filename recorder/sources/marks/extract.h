/* `tr extract`: gets the hits of a flight recorder out of a core dump, as a trace. */
#pragma once

#include "recorder/core/pipeline.h"

/* An earlier output is kept as NAME.old. On failure nothing is written. */
bool extract_marks(const char *core, const char *output, const struct listener *listener,
		   struct record_totals *totals, struct error *err);
