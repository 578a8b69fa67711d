#include "recorder/sources/perf/counters.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>

/* A process that never stops making threads would have us look for ever. */
#define MOST_PASSES 8
/* Without any, threads could not be listed, nor files opened to unwind and name their code. */
#define SPARE_DESCRIPTORS 24
/* For a struct task, which then means whatever runs. */
#define EVERY_TASK UINT32_MAX

enum opening {
	OPENED,
	OPEN_AGAIN, /* with less asked of the kernel */
	OPEN_FAILED,
};

static const struct record_target *target_of(const struct perf_counters *counters)
{
	return &counters->events.sampling->target;
}

static enum opening learn(bool *fact)
{
	*fact = true;
	return OPEN_AGAIN;
}

static enum opening open_ring(struct perf_events *events, unsigned cpu, bool of_changes,
			      struct perf_ring *ring, int *fd, struct error *err)
{
	*fd = perf_event_open(ring_holder_attr(of_changes ? 1 : perf_events_watermark(events)), 0,
			      (int)cpu, 0);
	if (*fd < 0) {
		perf_explain_refusal(errno, NULL, err);
		return OPEN_FAILED;
	}
	if (ring_map(ring, *fd, of_changes ? events->changes_size : events->ring_size))
		return OPENED;
	if ((errno == EPERM || errno == ENOMEM) && events->changes_size > SMALLEST_CHANGES_RING) {
		events->changes_size = SMALLEST_CHANGES_RING;
		return OPEN_AGAIN;
	}
	if ((errno == EPERM || errno == ENOMEM) && events->ring_size > SMALLEST_RING) {
		events->ring_size /= 2;
		return OPEN_AGAIN;
	}
	error_set_errno(err, "cannot lock memory for the kernel's buffers (raise 'ulimit -l', or "
			     "stop other profilers)");
	return OPEN_FAILED;
}

static enum opening open_rings(struct perf_counters *counters, struct error *err)
{
	const struct indices *chosen = &target_of(counters)->cpus;
	struct perf_events *events = &counters->events;
	enum opening result = OPENED;

	vec_each (cpu, &counters->cpus) {
		if (result == OPENED)
			result = open_ring(events, cpu->cpu, true, &cpu->changes, &cpu->changes_fd,
					   err);
		if (result == OPENED && !perf_event_is_of_changes(vec_last(events)) &&
		    (!chosen->len || indices_have(chosen, cpu->cpu)))
			result = open_ring(events, cpu->cpu, false, &cpu->samples, &cpu->samples_fd,
					   err);
	}
	return result;
}

/* Our own events have opened, so it is the target that is out of reach. */
static void explain_target(const struct record_target *target, struct task task, struct error *err)
{
	if (errno == EMFILE || errno == ENFILE)
		error_set_errno(err,
				"each thread takes a few descriptors for each CPU, and there are "
				"too few (raise 'ulimit -Hn', or name fewer with -t)");
	else if (errno == ENOENT && target->cgroup)
		error_set(err,
			  "the cgroup %s lacks the perf_event controller; unless cgroup v1 has "
			  "that, it comes with any other, as after "
			  "'echo +pids >%s/cgroup.subtree_control'",
			  target->cgroup, path_directory(target_cgroup_path(target).text).text);
	else if (errno != EACCES && errno != EPERM && target->cgroup)
		error_set_errno(err,
				"cannot record the cgroup %s, which must be of cgroup v2 or of the "
				"perf_event controller",
				target->cgroup);
	else if (errno != EACCES && errno != EPERM)
		perf_explain_refusal(errno, NULL, err);
	else if (target_is_wide(target))
		error_set(err, "recording a whole CPU or cgroup takes root, or "
			       "'sudo sysctl kernel.perf_event_paranoid=0'");
	else
		error_set(err,
			  "the process %u is another user's, or has changed its privileges; "
			  "recording it takes root",
			  task.pid);
}

static enum opening refused(struct perf_counters *counters, const struct perf_event *event,
			    struct task task, struct error *err)
{
	struct perf_events *events = &counters->events;
	bool is_denied = errno == EACCES || errno == EPERM;

	if (event->role == ROLE_TASKS && errno == EINVAL &&
	    (event->attr.sample_type & PERF_SAMPLE_READ))
		return learn(&events->lacks_inherited_read);
	if (event->role == ROLE_TASKS && errno == EINVAL && !events->lacks_lost_count)
		return learn(&events->lacks_lost_count);
	if (event->role == ROLE_BUILD_IDS && errno == EINVAL)
		return learn(&events->lacks_build_id);
	if (perf_event_is_of_changes(event) || errno == EMFILE || errno == ENFILE) {
		explain_target(target_of(counters), task, err);
	} else if (event->probe && errno == EINTR) {
		error_set(err,
			  "cannot open %s: ftrace has it enabled, and a uprobe cannot serve both",
			  event->probe->first->name);
	} else if (event->probe) {
		error_set_errno(err, "cannot open %s%s", event->probe->first->name,
				is_denied ? ", which needs root" : "");
	} else if (is_denied && !events->is_kernel_denied) {
		return learn(&events->is_kernel_denied);
	} else {
		perf_explain_refusal(errno,
				     event->role == ROLE_SAMPLES ?
					     &events->sampling->events.at[event->id] :
					     NULL,
				     err);
	}
	return OPEN_FAILED;
}

static bool tells_changes(const struct perf_counters *counters, const struct perf_counter *counter)
{
	return perf_event_is_of_changes(&counters->events.at[counter->event]);
}

static int ring_of(const struct perf_counters *counters, const struct perf_counter *counter)
{
	const struct cpu_rings *cpu = &counters->cpus.at[counter->cpu];

	return tells_changes(counters, counter) ? cpu->changes_fd : cpu->samples_fd;
}

bool counters_add(struct perf_counters *counters, struct perf_counter counter,
		  struct perf_event_attr attr, pid_t tid)
{
	bool in_cgroup = counters->cgroup_fd >= 0;
	AUTO_CLOSE int fd = perf_event_open(attr, in_cgroup ? counters->cgroup_fd : tid,
					    (int)counters->cpus.at[counter.cpu].cpu,
					    in_cgroup ? PERF_FLAG_PID_CGROUP : 0);
	uint64_t id;

	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_ID, &id) != 0 ||
	    (counters->events.at[counter.event].role == ROLE_SWITCHES &&
	     counters->events.switch_program >= 0 &&
	     ioctl(fd, PERF_EVENT_IOC_SET_BPF, counters->events.switch_program) != 0) ||
	    (attr.enable_on_exec &&
	     ioctl(fd, PERF_EVENT_IOC_SET_OUTPUT, ring_of(counters, &counter)) != 0))
		return false;
	if (fd + SPARE_DESCRIPTORS >= sysconf(_SC_OPEN_MAX)) {
		errno = EMFILE;
		return false;
	}
	counter.fd = fd;
	if (!map_put(&counters->by_id, id, 0, counters->all.len + 1) ||
	    !vec_push(&counters->all, counter))
		return false;
	take_fd(&fd);
	return true;
}

/* An event on a probe that is never enabled, and is not inherited. */
static int open_holder(const struct kernel_event *probe, pid_t pid)
{
	struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
					.size = sizeof(attr),
					.config = probe->id,
					.disabled = 1 };

	return perf_event_open(attr, pid, -1, 0);
}

/*
 * The kernel keeps a uprobe in a process while some event has a task of it as its target. Before
 * Linux 6.12 it may swap the inherited events of relatives, and one that exits then takes the
 * other's probes along. So each process gets events that are its own, and do nothing else. One that
 * is gone, or for which there are no descriptors, is left as it is.
 */
static void hold_uprobes(struct perf_counters *counters, uint32_t pid)
{
	if (!counters->events.lacks_inherited_read || target_is_wide(target_of(counters)))
		return;
	vec_each (probe, &counters->events.probes->kernel_events) {
		AUTO_CLOSE int fd = -1;

		if (!probe->is_uprobe || map_get(&counters->uprobe_holders, pid, probe->id))
			continue;
		fd = open_holder(probe, (pid_t)pid);
		/* The rest of the descriptors are for files. */
		if (fd >= 0 && fd < sysconf(_SC_OPEN_MAX) / 4 * 3 &&
		    map_put(&counters->uprobe_holders, pid, probe->id, fd + 1))
			take_fd(&fd);
	}
}

static void release_uprobes(struct perf_counters *counters, uint32_t pid)
{
	vec_each (probe, &counters->events.probes->kernel_events) {
		int fd = (int)map_get(&counters->uprobe_holders, pid, probe->id) - 1;

		if (fd >= 0)
			map_remove(&counters->uprobe_holders, pid, probe->id);
		close_fd(&fd);
	}
}

static enum opening watch(struct perf_counters *counters, struct task task, uint32_t rank,
			  struct error *err)
{
	const struct record_target *target = target_of(counters);
	bool is_named_alone = target->tids.len && !indices_have(&target->pids, task.pid);
	size_t first = counters->all.len;

	vec_each (event, &counters->events) {
		struct perf_event_attr attr = event->attr;

		if (!perf_event_is_of_changes(event) && !task.is_chosen)
			break;
		if (!perf_event_is_of_changes(event) && is_named_alone)
			attr.inherit = 0;
		vec_each (cpu, &counters->cpus) {
			struct perf_counter counter = { .fd = -1,
							.event = event - counters->events.at,
							.cpu = cpu - counters->cpus.at,
							.rank = rank,
							.pid = task.pid };

			if (ring_of(counters, &counter) >= 0 &&
			    !counters_add(counters, counter, attr, (pid_t)task.tid))
				return errno == ESRCH ? OPENED :
							refused(counters, event, task, err);
		}
	}
	if (task.tid == EVERY_TASK || counters->all.len == first)
		return OPENED;
	hold_uprobes(counters, task.pid);
	counters->has_ranks |= rank;
	if (vec_push(&counters->tasks, task) &&
	    (!rank || map_put(&counters->ranks, task.tid, 0, rank)) &&
	    (!task.is_chosen || vec_push(&counters->exit_fds, vec_last(&counters->all)->fd)))
		return OPENED;
	error_set_memory(err);
	return OPEN_FAILED;
}

/* A thread that is not yet watched may start others, so we look until there is none that is new. */
static enum opening watch_threads(struct perf_counters *counters, struct error *err)
{
	AUTO(task_list_free) struct task_list threads = {};
	AUTO(map_free) struct map seen = {};
	enum opening result = OPENED;

	for (size_t pass = 0, known = SIZE_MAX; pass < MOST_PASSES && known != seen.len; pass++) {
		known = seen.len;
		if (!target_threads(target_of(counters), &threads))
			goto no_memory;
		vec_each (task, &threads) {
			if (result != OPENED || map_get(&seen, task->tid, 0))
				continue;
			if (!map_put(&seen, task->tid, 0, 1))
				goto no_memory;
			result = watch(counters, *task, pass ? seen.len : 0, err);
		}
	}
	if (result != OPENED || counters->exit_fds.len)
		return result;
	error_set(err, "what was to be recorded has already ended");
	return OPEN_FAILED;
no_memory:
	error_set_memory(err);
	return OPEN_FAILED;
}

static enum opening watch_all(struct perf_counters *counters, pid_t pid, struct error *err)
{
	const struct record_target *target = target_of(counters);

	if (target_is_command(target))
		return watch(counters, (struct task){ .pid = pid, .tid = pid, .is_chosen = true },
			     0, err);
	if (!target_is_wide(target))
		return watch_threads(counters, err);
	if (target->cgroup && (counters->cgroup_fd = open(target_cgroup_path(target).text,
							  O_RDONLY | O_CLOEXEC)) < 0) {
		error_set_errno(err, "cannot open the cgroup %s", target->cgroup);
		return OPEN_FAILED;
	}
	return watch(counters,
		     (struct task){ .pid = EVERY_TASK, .tid = EVERY_TASK, .is_chosen = true }, 0,
		     err);
}

static bool is_online(const struct perf_counters *counters, unsigned number)
{
	vec_each (cpu, &counters->cpus)
		if (cpu->cpu == number)
			return true;
	return false;
}

/* The file lists them as in "0-3,8". */
static bool list_cpus(struct perf_counters *counters, struct error *err)
{
	AUTO(buffer_free) struct buffer list = {};

	if (!read_file("/sys/devices/system/cpu/online", &list))
		buffer_printf(&list, "0-%ld", sysconf(_SC_NPROCESSORS_CONF) - 1);
	if (list.failed)
		return fail_memory(err);
	for (char *at = (char *)list.at; at; at = *at == ',' ? at + 1 : NULL) {
		unsigned first = strtoul(at, &at, 10);
		unsigned last = *at == '-' ? strtoul(at + 1, &at, 10) : first;

		for (unsigned number = first; number <= last; number++)
			if (!vec_push(&counters->cpus, (struct cpu_rings){ .cpu = number,
									   .changes_fd = -1,
									   .samples_fd = -1 }))
				return fail_memory(err);
	}
	vec_each (cpu, &target_of(counters)->cpus)
		if (!is_online(counters, *cpu))
			return fail(err, "CPU %u is not among those that are online, %.*s", *cpu,
				    (int)strcspn(buffer_text(&list), "\n"), buffer_text(&list));
	return true;
}

/*
 * One attachment serves a probe everywhere. It gets an event of its own that is not inherited:
 * since Linux 6.10 a child's copy takes the program with it when that child ends.
 */
static bool attach_programs(struct perf_counters *counters, pid_t pid, struct error *err)
{
	vec_each (probe, &counters->events.probes->kernel_events) {
		AUTO_CLOSE int fd = -1;

		if (probe->program < 0)
			continue;
		fd = open_holder(probe, pid);
		if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_SET_BPF, probe->program) != 0)
			return fail_errno(
				err, "%s: cannot attach the BPF program that reads its arguments",
				probe->first->name);
		if (!vec_push(&counters->program_holders, fd))
			return fail_memory(err);
		take_fd(&fd);
	}
	return true;
}

bool counters_open(struct perf_counters *counters, pid_t pid, struct error *err)
{
	enum opening result = OPEN_AGAIN;

	while (result == OPEN_AGAIN) {
		counters_close(counters);
		if (!list_cpus(counters, err))
			return false;
		if (!perf_events_plan(&counters->events, counters->cpus.len))
			return fail_memory(err);
		result = open_rings(counters, err);
		if (result == OPENED)
			result = watch_all(counters, pid, err);
	}
	return result == OPENED &&
	       attach_programs(counters, target_is_command(target_of(counters)) ? pid : 0, err);
}

void counters_close(struct perf_counters *counters)
{
	vec_each (counter, &counters->all)
		close_fd(&counter->fd);
	vec_each (cpu, &counters->cpus) {
		ring_unmap(&cpu->changes);
		ring_unmap(&cpu->samples);
		close_fd(&cpu->changes_fd);
		close_fd(&cpu->samples_fd);
	}
	vec_each (fd, &counters->program_holders)
		close(*fd);
	map_each (entry, &counters->uprobe_holders)
		close((int)entry->value.number - 1);
	map_free(&counters->uprobe_holders);
	close_fd(&counters->cgroup_fd);
	vec_free(&counters->program_holders);
	vec_free(&counters->exit_fds);
	vec_free(&counters->tasks);
	vec_free(&counters->all);
	vec_free(&counters->cpus);
	vec_free(&counters->events);
	map_free(&counters->by_id);
	map_free(&counters->ranks);
	counters->has_ranks = false;
}

bool counters_connect(const struct perf_counters *counters, bool of_changes, struct error *err)
{
	vec_each (counter, &counters->all)
		if (tells_changes(counters, counter) == of_changes && !counter->is_on_trial &&
		    (ioctl(counter->fd, PERF_EVENT_IOC_RESET, 0) != 0 ||
		     ioctl(counter->fd, PERF_EVENT_IOC_SET_OUTPUT, ring_of(counters, counter)) !=
			     0))
			return fail_errno(err, "cannot give an event its buffer");
	return true;
}

void counters_disable(const struct perf_counters *counters)
{
	vec_each (counter, &counters->all)
		if (!tells_changes(counters, counter))
			ioctl(counter->fd, PERF_EVENT_IOC_DISABLE, 0);
}

bool counters_are_deserted(struct perf_counters *counters)
{
	for (; counters->exit_fds.len; counters->exit_fds.len--) {
		struct pollfd polled = { .fd = *vec_last(&counters->exit_fds) };

		if (poll(&polled, 1, 0) <= 0 || !(polled.revents & POLLHUP))
			return false;
	}
	return counters->tasks.len;
}

bool counters_is_duplicate(struct perf_counters *counters, const struct perf_counter *counter,
			   uint32_t tid)
{
	uint32_t highest = map_get(&counters->ranks, tid, 0);

	if (counter->rank > highest)
		map_put(&counters->ranks, tid, 0, counter->rank);
	return counter->rank < highest;
}

void counters_follow(struct perf_counters *counters, const struct change *change)
{
	uint32_t rank = map_get(&counters->ranks, change->parent_tid, 0);

	if (change->kind == CHANGE_FORK && change->tid == change->pid)
		hold_uprobes(counters, change->pid);
	else if (change->kind == CHANGE_EXIT && change->tid == change->pid)
		release_uprobes(counters, change->pid);
	if (change->kind == CHANGE_FORK && rank)
		map_put(&counters->ranks, change->tid, 0, rank);
	else if (change->kind == CHANGE_EXIT && counters->ranks.len)
		map_remove(&counters->ranks, change->tid, 0);
}

uint64_t counters_take(struct perf_counters *counters, const struct perf_event *event,
		       enum counter_value which)
{
	uint64_t sum = 0, values[COUNTER_VALUES];

	vec_each (counter, &counters->all) {
		if (&counters->events.at[counter->event] != event ||
		    read(counter->fd, values, sizeof(values)) <= (ssize_t)(which * sizeof(*values)))
			continue;
		sum += values[which] - counter->taken[which];
		counter->taken[which] = values[which];
	}
	return sum;
}
