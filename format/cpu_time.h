/* What the CPU time of a run says of its samples. The recorder and the reader judge that alike. */
#pragma once

#include <math.h>

#include "format/record.h"

/* The kernel divides CPU time into user and system time by ticks, commonly of this length. */
#define ACCOUNTING_TICK_NS 4e6

struct cpu_time {
	uint64_t user_ns, system_ns;
	/* 0 if it is not known. It also has tasks that nobody waited for, which those two lack. */
	uint64_t total_ns;
	uint64_t stolen_ns; /* by the host of a virtual machine, and so no part of the total */
};

/* What the samples of a clock with these flags should add up to. */
static inline uint64_t cpu_time_visible(const struct cpu_time *time, uint64_t flags)
{
	if (flags & EVENT_NO_USER)
		return time->system_ns;
	if (flags & EVENT_KERNEL_DENIED)
		return time->total_ns - MIN(time->total_ns, time->system_ns);
	return flags & EVENT_NO_KERNEL ? time->user_ns : time->total_ns;
}

/* How far that may be off: three standard errors of counting ticks. */
static inline uint64_t cpu_time_error(const struct cpu_time *time, uint64_t flags)
{
	double user = (double)time->user_ns, system = (double)time->system_ns;
	double spread = user * system / MAX(user + system, 1) + ACCOUNTING_TICK_NS;

	if (!(flags & (EVENT_NO_USER | EVENT_NO_KERNEL)))
		return 0;
	return (uint64_t)(3 * sqrt(ACCOUNTING_TICK_NS * spread));
}

static inline uint64_t cpu_time_unseen(const struct cpu_time *time, uint64_t flags,
				       uint64_t sampled_ns)
{
	uint64_t visible = cpu_time_visible(time, flags);

	return visible > sampled_ns + cpu_time_error(time, flags) ? visible - sampled_ns : 0;
}

/* Of the kernel's part, where that is denied: the agent and ptrace count it all the same. */
static inline uint64_t cpu_time_hidden(const struct cpu_time *time, uint64_t sampled_ns)
{
	uint64_t most = time->total_ns + time->stolen_ns;

	return time->total_ns ? MIN(time->system_ns, most - MIN(most, sampled_ns)) :
				time->system_ns;
}

static inline void cpu_time_add(struct cpu_time *sum, struct cpu_time part)
{
	sum->user_ns += part.user_ns;
	sum->system_ns += part.system_ns;
	sum->total_ns += part.total_ns;
	sum->stolen_ns += part.stolen_ns;
}

/* Less is the ordinary error of sampling, and the cost of starting and ending a process. */
static inline bool cpu_time_is_gap(uint64_t ns, uint64_t total_ns, uint64_t period)
{
	return ns >= MAX(25 * NS_PER_MS, 10 * period) && ns >= total_ns / 20;
}

/* Whether the weights of an event's samples are CPU time, and should add up to all of it. */
static inline bool event_covers_cpu_time(const struct event_record *event)
{
	return event->unit == UNIT_NS &&
	       !(event->flags & (EVENT_MARKER | EVENT_WAITING | EVENT_TRIGGERED | EVENT_PARTIAL));
}

/* Samples for each second of the CPU time that they stand for. */
static inline uint64_t clock_rate(uint64_t samples, uint64_t ns)
{
	return ns ? (uint64_t)MIN((double)samples * 1e9 / (double)ns + 0.5, 1e18) : 0;
}

static inline bool clock_rate_falls_short(uint64_t reached, uint64_t asked)
{
	return reached && reached < asked - asked / 10;
}

static inline uint64_t clock_period(const struct event_record *event)
{
	return event->period ?: NS_PER_SECOND / (event->frequency ?: 1000);
}
