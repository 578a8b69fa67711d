/*
 * The source for what the preloaded agent samples: Python where there are perf events, and every
 * program that it can enter where there are none.
 */
#pragma once

#include "recorder/sources/agent/fallback.h"

struct invitation;

/*
 * `reason` says why there are no perf events, or is NULL. It borrows `fallback`, which need not be
 * complete before it attaches. NULL, with the cause, if there can be no agent on this machine.
 */
struct event_source *agent_source_new(struct fallback *fallback, const char *reason,
				      struct error *err);
/* From now on the agent samples no CPU time. */
void agent_source_make_idle(struct event_source *source);
const struct invitation *agent_source_invitation(struct event_source *source);
