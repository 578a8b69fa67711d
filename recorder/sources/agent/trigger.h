/*
 * A perf event that does nothing but raise the agent's signal in one thread, more often than the
 * kernel's ticks allow a timer to. It is ours, so it is in no table of the program's, and ends with
 * us.
 */
#pragma once

#include "agent/memory.h"

struct agent_trigger {
	int fd;
	uint32_t spent; /* signals since it was last allowed more */
};

/* `fd` is -1 if it cannot be had, and the thread is left with its timer. */
struct agent_trigger trigger_open(const struct agent_message *sample, uint64_t period_ns);
/* For each signal that the agent has taken. */
void trigger_spend(struct agent_trigger *trigger, uint64_t signals);
