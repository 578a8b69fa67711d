/* Says why perf_event_open failed, and what the user can do about it. */
#pragma once

#include "recorder/sources/event.h"

/* False, with the cause and the remedy, if no event at all may be opened. */
bool perf_is_allowed(struct error *err);
/* `event` is NULL if the kernel refused even the most harmless one. */
void perf_explain_refusal(int error, const struct event *event, struct error *err);
