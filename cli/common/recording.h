/* What the commands that record have in common. */
#pragma once

#include "app/recording.h"
#include "cli/common/options.h"

/* For a struct recording. The events are left to each command. */
extern const struct option recording_options[], target_options[];
option_setter set_duration;

/* The closing line: what the trace holds, and what to type next. */
void say_summary(const char *output, const struct record_totals *totals);
