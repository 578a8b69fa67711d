/*
 * A perf event that does nothing but raise the agent's signal in one thread, more often than the
 * kernel's ticks allow a timer to. It is ours, so it is in no table of the program's, and ends with
 * us.
 */
#pragma once

#include "agent/memory.h"

struct agent_trigger {
	int fd;
	uint64_t renewed; /* how many of its signals it has been given back */
};

/* What makes up the rate together with the ticks; 0 if those come close enough. */
uint64_t trigger_period(uint64_t period_ns, uint64_t tick_ns);
/* `fd` is -1 if it cannot be had, and the thread is left with its timer. */
struct agent_trigger trigger_open(const struct agent_message *sample, uint64_t period_ns);
/* It may raise only so many more signals than the agent has taken. */
void trigger_renew(struct agent_trigger *trigger, uint64_t taken);
