#include "recorder/sources/perf/counters.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>

#include "recorder/sources/perf/refusal.h"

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

static const struct target *target_of(const struct counters *counters)
{
	return &counters->taps.sampling->target;
}

static int open_event(struct perf_event_attr attr, pid_t pid, int cpu, unsigned long flags)
{
	return (int)syscall(SYS_perf_event_open, &attr, pid, cpu, -1, flags | PERF_FLAG_FD_CLOEXEC);
}

static enum opening learn(bool *fact)
{
	*fact = true;
	return OPEN_AGAIN;
}

static enum opening open_ring(struct taps *taps, unsigned cpu, bool of_changes, struct ring *ring,
			      int *fd, struct error *err)
{
	*fd = open_event(ring_holder_attr(of_changes ? 1 : taps_watermark(taps)), 0, (int)cpu, 0);
	if (*fd < 0) {
		explain_refusal(errno, NULL, err);
		return OPEN_FAILED;
	}
	if (ring_map(ring, *fd, of_changes ? taps->changes_size : taps->ring_size))
		return OPENED;
	if ((errno == EPERM || errno == ENOMEM) && taps->changes_size > SMALLEST_CHANGES_RING) {
		taps->changes_size = SMALLEST_CHANGES_RING;
		return OPEN_AGAIN;
	}
	if ((errno == EPERM || errno == ENOMEM) && taps->ring_size > SMALLEST_RING) {
		taps->ring_size /= 2;
		return OPEN_AGAIN;
	}
	error_set_errno(err, "cannot lock memory for the kernel's buffers (raise 'ulimit -l', or "
			     "stop other profilers)");
	return OPEN_FAILED;
}

static bool samples_cpu(const struct target *target, unsigned cpu)
{
	vec_each (chosen, &target->cpus)
		if (*chosen == cpu)
			return true;
	return !target->cpus.len;
}

static enum opening open_rings(struct counters *counters, struct error *err)
{
	struct taps *taps = &counters->taps;
	enum opening result = OPENED;

	vec_each (cpu, &counters->cpus) {
		if (result == OPENED)
			result = open_ring(taps, cpu->cpu, true, &cpu->changes, &cpu->changes_fd,
					   err);
		if (result == OPENED && !tap_is_of_changes(vec_last(taps)) &&
		    samples_cpu(target_of(counters), cpu->cpu))
			result = open_ring(taps, cpu->cpu, false, &cpu->samples, &cpu->samples_fd,
					   err);
	}
	return result;
}

/* Our own events have opened, so it is the target that is out of reach. */
static void explain_target(const struct target *target, struct task task, struct error *err)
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
		explain_refusal(errno, NULL, err);
	else if (target_is_wide(target))
		error_set(err, "recording a whole CPU or cgroup takes root, or "
			       "'sudo sysctl kernel.perf_event_paranoid=0'");
	else
		error_set(err,
			  "the process %u is another user's, or has changed its privileges; "
			  "recording it takes root",
			  task.pid);
}

static enum opening refused(struct counters *counters, const struct tap *tap, struct task task,
			    struct error *err)
{
	struct taps *taps = &counters->taps;
	bool is_denied = errno == EACCES || errno == EPERM;

	if (tap->role == TAP_TASKS && errno == EINVAL && (tap->attr.sample_type & PERF_SAMPLE_READ))
		return learn(&taps->lacks_inherited_read);
	if (tap->role == TAP_TASKS && errno == EINVAL && !taps->lacks_lost_count)
		return learn(&taps->lacks_lost_count);
	if (tap->role == TAP_BUILD_IDS && errno == EINVAL)
		return learn(&taps->lacks_build_id);
	if (tap_is_of_changes(tap) || errno == EMFILE || errno == ENFILE) {
		explain_target(target_of(counters), task, err);
	} else if (tap->probe && errno == EINTR) {
		error_set(err,
			  "cannot open %s: ftrace has it enabled, and a uprobe cannot serve both",
			  tap->probe->first->name);
	} else if (tap->probe) {
		error_set_errno(err, "cannot open %s%s", tap->probe->first->name,
				is_denied ? ", which needs root" : "");
	} else if (is_denied && !taps->is_kernel_denied) {
		return learn(&taps->is_kernel_denied);
	} else {
		explain_refusal(errno,
				tap->role == TAP_SAMPLES ? &taps->sampling->events.at[tap->event] :
							   NULL,
				err);
	}
	return OPEN_FAILED;
}

static bool tells_changes(const struct counters *counters, const struct counter *counter)
{
	return tap_is_of_changes(&counters->taps.at[counter->tap]);
}

static int ring_of(const struct counters *counters, const struct counter *counter)
{
	const struct cpu_rings *cpu = &counters->cpus.at[counter->cpu];

	return tells_changes(counters, counter) ? cpu->changes_fd : cpu->samples_fd;
}

/* False with errno set. */
static bool open_counter(struct counters *counters, struct counter counter,
			 struct perf_event_attr attr, pid_t tid)
{
	bool in_cgroup = counters->cgroup_fd >= 0;
	AUTO_CLOSE int fd = open_event(attr, in_cgroup ? counters->cgroup_fd : tid,
				       (int)counters->cpus.at[counter.cpu].cpu,
				       in_cgroup ? PERF_FLAG_PID_CGROUP : 0);
	uint64_t id;

	if (fd < 0 || ioctl(fd, PERF_EVENT_IOC_ID, &id) != 0 ||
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

static bool is_named_alone(const struct target *target, struct task task)
{
	vec_each (pid, &target->pids)
		if (*pid == task.pid)
			return false;
	return target->tids.len;
}

static void anchor(struct counters *counters, uint32_t pid)
{
	if (counters->taps.lacks_inherited_read && !target_is_wide(target_of(counters)))
		anchors_add(&counters->anchors, counters->taps.probes, pid);
}

static enum opening watch(struct counters *counters, struct task task, uint32_t rank,
			  struct error *err)
{
	size_t first = counters->all.len;

	vec_each (tap, &counters->taps) {
		struct perf_event_attr attr = tap->attr;

		if (!tap_is_of_changes(tap) && !task.is_chosen)
			break;
		if (!tap_is_of_changes(tap) && is_named_alone(target_of(counters), task))
			attr.inherit = 0;
		vec_each (cpu, &counters->cpus) {
			struct counter counter = { .fd = -1,
						   .tap = tap - counters->taps.at,
						   .cpu = cpu - counters->cpus.at,
						   .rank = rank };

			if (ring_of(counters, &counter) >= 0 &&
			    !open_counter(counters, counter, attr, (pid_t)task.tid))
				return errno == ESRCH ? OPENED : refused(counters, tap, task, err);
		}
	}
	if (task.tid == EVERY_TASK || counters->all.len == first)
		return OPENED;
	anchor(counters, task.pid);
	counters->has_ranks |= rank;
	if (vec_push(&counters->tasks, task) &&
	    (!rank || map_put(&counters->ranks, task.tid, 0, rank)) &&
	    (!task.is_chosen || vec_push(&counters->lifelines, vec_last(&counters->all)->fd)))
		return OPENED;
	error_set(err, "out of memory");
	return OPEN_FAILED;
}

/* A thread that is not yet watched may start others, so we look until there is none that is new. */
static enum opening watch_threads(struct counters *counters, struct error *err)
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
	if (result != OPENED || counters->lifelines.len)
		return result;
	error_set(err, "what was to be recorded has already ended");
	return OPEN_FAILED;
no_memory:
	error_set(err, "out of memory");
	return OPEN_FAILED;
}

static enum opening watch_all(struct counters *counters, pid_t pid, struct error *err)
{
	const struct target *target = target_of(counters);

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

static bool is_online(const struct counters *counters, unsigned number)
{
	vec_each (cpu, &counters->cpus)
		if (cpu->cpu == number)
			return true;
	return false;
}

/* The file lists them as in "0-3,8". */
static bool list_cpus(struct counters *counters, struct error *err)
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
static bool attach_programs(struct counters *counters, pid_t pid, struct error *err)
{
	vec_each (probe, &counters->taps.probes->kernel_events) {
		struct perf_event_attr attr = { .type = PERF_TYPE_TRACEPOINT,
						.size = sizeof(attr),
						.config = probe->id,
						.disabled = 1 };
		AUTO_CLOSE int fd = -1;

		if (probe->program < 0)
			continue;
		fd = open_event(attr, pid, -1, 0);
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

bool counters_open(struct counters *counters, pid_t pid, struct error *err)
{
	enum opening result = OPEN_AGAIN;

	while (result == OPEN_AGAIN) {
		counters_close(counters);
		if (!list_cpus(counters, err))
			return false;
		if (!taps_plan(&counters->taps, counters->cpus.len))
			return fail_memory(err);
		result = open_rings(counters, err);
		if (result == OPENED)
			result = watch_all(counters, pid, err);
	}
	return result == OPENED &&
	       attach_programs(counters, target_is_command(target_of(counters)) ? pid : 0, err);
}

void counters_close(struct counters *counters)
{
	vec_each (counter, &counters->all)
		close(counter->fd);
	vec_each (cpu, &counters->cpus) {
		ring_unmap(&cpu->changes);
		ring_unmap(&cpu->samples);
		close_fd(&cpu->changes_fd);
		close_fd(&cpu->samples_fd);
	}
	vec_each (fd, &counters->program_holders)
		close(*fd);
	anchors_free(&counters->anchors);
	close_fd(&counters->cgroup_fd);
	vec_free(&counters->program_holders);
	vec_free(&counters->lifelines);
	vec_free(&counters->tasks);
	vec_free(&counters->all);
	vec_free(&counters->cpus);
	vec_free(&counters->taps);
	map_free(&counters->by_id);
	map_free(&counters->ranks);
	counters->has_ranks = false;
}

bool counters_connect(const struct counters *counters, bool of_changes, struct error *err)
{
	vec_each (counter, &counters->all)
		if (tells_changes(counters, counter) == of_changes &&
		    (ioctl(counter->fd, PERF_EVENT_IOC_RESET, 0) != 0 ||
		     ioctl(counter->fd, PERF_EVENT_IOC_SET_OUTPUT, ring_of(counters, counter)) !=
			     0))
			return fail_errno(err, "cannot give an event its buffer");
	return true;
}

void counters_disable(const struct counters *counters)
{
	vec_each (counter, &counters->all)
		if (!tells_changes(counters, counter))
			ioctl(counter->fd, PERF_EVENT_IOC_DISABLE, 0);
}

bool counters_are_deserted(struct counters *counters)
{
	for (; counters->lifelines.len; counters->lifelines.len--) {
		struct pollfd lifeline = { .fd = *vec_last(&counters->lifelines) };

		if (poll(&lifeline, 1, 0) <= 0 || !(lifeline.revents & POLLHUP))
			return false;
	}
	return counters->tasks.len;
}

bool counters_is_echo(struct counters *counters, const struct counter *counter, uint32_t tid)
{
	uint32_t highest = map_get(&counters->ranks, tid, 0);

	if (counter->rank > highest)
		map_put(&counters->ranks, tid, 0, counter->rank);
	return counter->rank < highest;
}

void counters_follow(struct counters *counters, const struct change *change)
{
	uint32_t rank = map_get(&counters->ranks, change->parent_tid, 0);

	if (change->kind == CHANGE_FORK && change->tid == change->pid)
		anchor(counters, change->pid);
	else if (change->kind == CHANGE_EXIT && change->tid == change->pid)
		anchors_remove(&counters->anchors, counters->taps.probes, change->pid);
	if (change->kind == CHANGE_FORK && rank)
		map_put(&counters->ranks, change->tid, 0, rank);
	else if (change->kind == CHANGE_EXIT && counters->ranks.len)
		map_remove(&counters->ranks, change->tid, 0);
}

bool counter_read(const struct counter *counter, uint64_t *count, uint64_t *lost)
{
	uint64_t values[2] = {};
	ssize_t size = read(counter->fd, values, sizeof(values));

	*count = values[0];
	*lost = values[1];
	return size == sizeof(values);
}
