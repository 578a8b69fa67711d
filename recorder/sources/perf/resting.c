#include "recorder/sources/perf/resting.h"

#include <errno.h>
#include <signal.h>
#include <sys/ioctl.h>

/* Longer than a fork takes. */
#define TRIAL_NS (20 * NS_PER_MS)
/* Each is a descriptor, and stays in the list. */
#define MOST_AT_ONCE 4096
/* Switches fill a ring in the time that it takes to close more. */
#define MOST_BESIDE_SWITCHES 256
#define MOST_IN_ALL 65536

void resting_clear(struct resting_clocks *resting)
{
	map_free(&resting->born);
	map_free(&resting->rested);
	*resting = (struct resting_clocks){};
}

bool resting_follow(struct resting_clocks *resting, const struct change *change)
{
	resting->forks += change->kind == CHANGE_FORK;
	if (change->kind == CHANGE_EXIT)
		map_remove(&resting->born, change->tid, 0);
	if (change->kind != CHANGE_COMM && change->tid == change->pid)
		map_remove(&resting->rested, change->pid, 0);
	/* A thread that executes a program takes the id of its process. */
	return (change->kind != CHANGE_FORK && change->kind != CHANGE_EXEC) ||
	       map_put(&resting->born, change->tid, 0, change->pid);
}

static bool open_clocks(struct perf_counters *counters, uint32_t pid, uint32_t tid)
{
	/* Its id may have gone to another task. */
	if (tgkill((pid_t)pid, (pid_t)tid, 0) != 0 && errno == ESRCH)
		return true;
	vec_each (event, &counters->events) {
		struct perf_event_attr attr = event->attr;

		attr.disabled = attr.enable_on_exec = 1;
		vec_each (cpu, &counters->cpus) {
			struct perf_counter counter = { .event = event - counters->events.at,
							.cpu = cpu - counters->cpus.at,
							.rank = map_get(&counters->ranks, tid, 0),
							.pid = pid,
							.is_on_trial = true };

			if (perf_event_is_clock(event) &&
			    !counters_add(counters, counter, attr, (pid_t)tid) && errno != ESRCH)
				return false;
		}
	}
	return true;
}

static void abandon(struct resting_clocks *resting, struct perf_counters *counters)
{
	for (size_t i = resting->first; i < counters->all.len; i++)
		close_fd(&counters->all.at[i].fd);
	resting->opened_at = 0;
}

static bool is_clock(const struct perf_counters *counters, const struct perf_counter *counter)
{
	return counter->fd >= 0 && !counter->is_retired &&
	       perf_event_is_clock(&counters->events.at[counter->event]);
}

void resting_begin(struct resting_clocks *resting, struct perf_counters *counters, uint32_t pid)
{
	size_t wanted = (resting->born.len + counters->tasks.len) * counters->cpus.len;
	long most = counters->events.sampling->off_cpu ? MOST_BESIDE_SWITCHES : MOST_AT_ONCE;
	bool is_opened = true;

	if (resting->opened_at || map_get(&resting->rested, pid, 0) ||
	    wanted > (size_t)MIN(most, sysconf(_SC_OPEN_MAX) / 4) ||
	    counters->all.len > MOST_IN_ALL || counters->events.sampling->target.tids.len)
		return;
	resting->first = counters->all.len;
	resting->forks_before = resting->forks;
	vec_each (task, &counters->tasks)
		if (!map_get(&resting->born, task->tid, 0))
			is_opened = is_opened && open_clocks(counters, task->pid, task->tid);
	map_each (entry, &resting->born)
		is_opened = is_opened && open_clocks(counters, entry->value.number, entry->a);
	resting->opened_at = monotonic_ns();
	if (!is_opened)
		abandon(resting, counters);
}

/* One that tells of the end of a target must stay open. */
static void retire(const struct perf_counters *counters, struct perf_counter *counter)
{
	ioctl(counter->fd, PERF_EVENT_IOC_DISABLE, 0);
	counter->is_retired = true;
	vec_each (fd, &counters->exit_fds)
		if (*fd == counter->fd)
			return;
	close_fd(&counter->fd);
}

void resting_tend(struct resting_clocks *resting, struct perf_counters *counters,
		  const struct pipeline *pipeline, uint64_t time)
{
	if (resting->opened_at &&
	    (resting->forks != resting->forks_before || pipeline->sink.totals.lost_changes))
		abandon(resting, counters);
	if (!resting->opened_at || time < resting->opened_at + TRIAL_NS)
		return;
	vec_each (counter, &counters->all) {
		const struct process *process =
			map_get_pointer(&pipeline->tasks.processes, counter->pid, 0);

		if (!is_clock(counters, counter))
			continue;
		if (!counter->is_on_trial)
			retire(counters, counter);
		else if (!process || !process->sampler)
			ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
		else /* without memory, it is only tried again */
			map_put(&resting->rested, counter->pid, 0, 1);
		counter->is_on_trial = false;
	}
	resting->opened_at = 0;
	resting->has_rested = true;
}

void resting_end(const struct resting_clocks *resting, const struct perf_counters *counters)
{
	vec_each (counter, &counters->all)
		if (resting->has_rested && is_clock(counters, counter))
			ioctl(counter->fd, PERF_EVENT_IOC_ENABLE, 0);
}
