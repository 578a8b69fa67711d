#include "recorder/sources/agent/trigger.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "recorder/process/proc.h"
#include "recorder/sources/perf/events.h"

/* Signals would queue without end in a thread that has found a way to block them. */
#define ALLOWANCE 2048

/* The signal would kill any other program. */
static bool has_agent(const struct agent_message *sample)
{
	struct range range = range_of(sample->memory_at, sizeof(struct agent_memory));
	char name[64] = "";

	return readlink(proc_map_file(sample->tid, range).text, name, sizeof(name) - 1) > 0 &&
	       starts_with(name, "/memfd:" AGENT_MEMORY_NAME " ");
}

uint64_t trigger_period(uint64_t period_ns, uint64_t tick_ns)
{
	return period_ns < tick_ns - tick_ns / 5 ? period_ns * tick_ns / (tick_ns - period_ns) : 0;
}

struct agent_trigger trigger_open(const struct agent_message *sample, uint64_t period_ns)
{
	struct f_owner_ex owner = { .type = F_OWNER_TID, .pid = (pid_t)sample->tid };
	struct perf_event_attr attr = { .type = PERF_TYPE_SOFTWARE,
					.size = sizeof(attr),
					.config = PERF_COUNT_SW_CPU_CLOCK,
					.sample_period = period_ns,
					.disabled = 1,
					.exclude_kernel = 1,
					.exclude_hv = 1,
					.remove_on_exec = 1 };
	AUTO_CLOSE int fd = perf_event_open(attr, owner.pid, -1, 0);

	/* The program is looked at only now: any later exec takes the event away. */
	if (fd < 0 || fd >= sysconf(_SC_OPEN_MAX) / 2 || !has_agent(sample) ||
	    fcntl(fd, F_SETOWN_EX, &owner) != 0 || fcntl(fd, F_SETSIG, AGENT_SIGNAL) != 0 ||
	    fcntl(fd, F_SETFL, O_ASYNC) != 0 || ioctl(fd, PERF_EVENT_IOC_REFRESH, ALLOWANCE) != 0)
		return (struct agent_trigger){ .fd = -1 };
	return (struct agent_trigger){ .fd = take_fd(&fd) };
}

void trigger_renew(struct agent_trigger *trigger, uint64_t taken)
{
	if (trigger->fd < 0 || taken < trigger->renewed + ALLOWANCE / 8)
		return;
	ioctl(trigger->fd, PERF_EVENT_IOC_REFRESH, (int)MIN(taken - trigger->renewed, ALLOWANCE));
	trigger->renewed = taken;
}
