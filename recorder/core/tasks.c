#include "recorder/core/tasks.h"

#include <stdio.h>

#include "recorder/core/runtime.h"

static void leave_runtimes(struct process *process, uint64_t time)
{
	for (struct runtime_instance *each; (each = process->instances);) {
		process->instances = each->next;
		each->runtime->ops->leave(each, time);
	}
}

void region_hold(const struct region *region)
{
	if (region->original)
		region->original->users++;
	(region->stand_in ?: region->object)->users++;
}

static void release_region(struct tasks *tasks, const struct region *region)
{
	if (region->original)
		objects_release(tasks->objects, region->original);
	objects_release(tasks->objects, region->stand_in ?: region->object);
}

static void clear_regions(struct tasks *tasks, struct process *process)
{
	vec_each (region, &process->regions)
		release_region(tasks, region);
	vec_free(&process->regions);
}

static void free_thread(struct tasks *tasks, struct thread *thread)
{
	struct process *process = thread->process;

	free(thread);
	if (--process->threads)
		return;
	if (map_get_pointer(&tasks->processes, process->pid, 0) == process)
		map_remove(&tasks->processes, process->pid, 0);
	leave_runtimes(process, UINT64_MAX);
	clear_regions(tasks, process);
	free(process->command);
	free(process);
}

static void remove_thread(struct tasks *tasks, uint32_t tid)
{
	struct thread *thread = map_get_pointer(&tasks->threads, tid, 0);

	if (!thread)
		return;
	map_remove(&tasks->threads, tid, 0);
	free_thread(tasks, thread);
}

void tasks_clear(struct tasks *tasks)
{
	map_each (entry, &tasks->threads)
		free_thread(tasks, entry->value.pointer);
	map_free(&tasks->threads);
	map_free(&tasks->processes);
}

static struct process *find_process(struct tasks *tasks, uint32_t pid)
{
	struct process *process = map_get_pointer(&tasks->processes, pid, 0);

	if (process)
		return process;
	process = calloc(1, sizeof(*process));
	if (!process || !map_put_pointer(&tasks->processes, pid, 0, process)) {
		free(process);
		return NULL;
	}
	*process = (struct process){ .pid = pid, .needs_rescan = true };
	return process;
}

static struct thread *add_thread(struct tasks *tasks, uint32_t pid, uint32_t tid, const char *comm)
{
	struct thread *thread;
	struct process *process;

	remove_thread(tasks, tid);
	thread = calloc(1, sizeof(*thread));
	process = thread ? find_process(tasks, pid) : NULL;
	if (!process) {
		free(thread);
		return NULL;
	}
	*thread = (struct thread){ .process = process, .tid = tid };
	snprintf(thread->comm, sizeof(thread->comm), "%.*s", (int)strcspn(comm, "\n"), comm);
	process->threads++;
	if (map_put_pointer(&tasks->threads, tid, 0, thread))
		return thread;
	free_thread(tasks, thread);
	return NULL;
}

struct thread *tasks_thread(struct tasks *tasks, uint32_t pid, uint32_t tid)
{
	struct thread *thread = map_get_pointer(&tasks->threads, tid, 0);
	const struct host *host = &tasks->objects->host;
	AUTO(buffer_free) struct buffer comm = {};

	if (thread && thread->process->pid == pid)
		return thread;
	if (!tid)
		return add_thread(tasks, pid, tid, "swapper");
	if (host->thread_name && host->thread_name(pid, tid, &comm))
		return add_thread(tasks, pid, tid, buffer_text(&comm));
	return add_thread(tasks, pid, tid, "[unknown]");
}

bool tasks_place(struct tasks *tasks, struct process *process, struct region region)
{
	size_t first = ranges_rank(&process->regions, region.range.start), count = 0;
	size_t end = ranges_rank(&process->regions, region.range.end - 1);
	struct region parts[3], *at;

	if (!vec_reserve(&process->regions, process->regions.len + 2))
		return false;
	at = process->regions.at;
	if (first && at[first - 1].range.end > region.range.start)
		first--;
	if (first < end && at[first].range.start < region.range.start) {
		parts[count] = at[first];
		parts[count++].range.end = region.range.start;
	}
	parts[count++] = region;
	if (first < end && at[end - 1].range.end > region.range.end) {
		parts[count] = at[end - 1];
		parts[count].offset += region.range.end - parts[count].range.start;
		parts[count++].range.start = region.range.end;
	}
	for (size_t i = 0; i < count; i++)
		region_hold(&parts[i]);
	for (size_t i = first; i < end; i++)
		release_region(tasks, &at[i]);
	memmove(at + first + count, at + end, (process->regions.len - end) * sizeof(*at));
	memcpy(at + first, parts, count * sizeof(*at));
	process->regions.len += count - (end - first);
	return true;
}

static bool apply_map(struct tasks *tasks, const struct change *change)
{
	struct thread *thread = tasks_thread(tasks, change->pid, change->tid);
	bool done = thread && tasks_place(tasks, thread->process, change->region);

	if (done && (change->region.is_writable ||
		     (!thread->process->review_at && object_is_generated(change->region.object))))
		thread->process->review_at = change->time;
	for (struct runtime *each = tasks->objects->runtimes; done && each; each = each->next)
		done = each->ops->map(each, thread->process, change);
	release_region(tasks, &change->region);
	return done;
}

static bool set_command(struct process *process, const char *command)
{
	free(process->command);
	process->command = command ? strdup(command) : NULL;
	return process->command || !command;
}

static bool apply_fork(struct tasks *tasks, const struct change *change)
{
	struct thread *parent = tasks_thread(tasks, change->parent_pid, change->parent_tid), *child;
	bool is_process = change->pid != change->parent_pid;

	if (!parent || change->tid == change->parent_tid)
		return parent;
	/* What is known under this pid is of an earlier process whose end was not seen. */
	if (is_process)
		map_remove(&tasks->processes, change->pid, 0);
	child = add_thread(tasks, change->pid, change->tid, parent->comm);
	if (!child || !is_process)
		return child;
	child->process->needs_rescan =
		parent->process->needs_rescan || change->time <= parent->process->rescanned_at;
	vec_each (region, &parent->process->regions) {
		if (!vec_push(&child->process->regions, *region))
			return false;
		region_hold(region);
	}
	child->process->review_at = parent->process->review_at;
	child->process->started_at = change->time;
	for (struct runtime_instance *each = parent->process->instances; each; each = each->next)
		if (!each->runtime->ops->fork(each, child->process, change->time))
			return false;
	return set_command(child->process, parent->process->command);
}

static bool apply_comm(struct tasks *tasks, const struct change *change)
{
	struct thread *thread = tasks_thread(tasks, change->pid, change->tid);

	if (!thread)
		return false;
	memcpy(thread->comm, change->comm, sizeof(thread->comm));
	if (change->kind == CHANGE_EXEC) {
		leave_runtimes(thread->process, change->time);
		clear_regions(tasks, thread->process);
		thread->process->started_at = change->time;
		thread->process->is_between_programs = true;
		thread->process->needs_rescan = false;
		thread->process->sampler = SAMPLER_UNTOLD;
		thread->process->was_offered = false;
	}
	return (change->kind != CHANGE_EXEC && !change->command) ||
	       set_command(thread->process, change->command);
}

static bool apply_command(struct tasks *tasks, const struct change *change)
{
	struct process *process = map_get_pointer(&tasks->processes, change->pid, 0);

	return !process || process->started_at != change->time ||
	       set_command(process, change->command);
}

static bool apply_sampler(struct tasks *tasks, const struct change *change)
{
	struct thread *thread = tasks_thread(tasks, change->pid, change->tid);

	if (!thread)
		return false;
	thread->process->sampler = change->sampler;
	thread->process->was_offered = true;
	return true;
}

static void apply_exit(struct tasks *tasks, const struct change *change)
{
	struct thread *thread = map_get_pointer(&tasks->threads, change->tid, 0);

	if (thread && thread->process->threads == 1)
		leave_runtimes(thread->process, change->time);
	remove_thread(tasks, change->tid);
}

static void apply_hold(struct tasks *tasks, const struct change *change)
{
	struct thread *thread = map_get_pointer(&tasks->threads, change->tid, 0);

	if (thread)
		thread->held_at = change->time;
}

bool tasks_apply(struct tasks *tasks, const struct change *change)
{
	if (change->time <= tasks->blind_until && change->kind != CHANGE_UNKNOWN) {
		if (change->kind == CHANGE_MAP)
			release_region(tasks, &change->region);
		return true;
	}
	switch (change->kind) {
	case CHANGE_MAP:
		return apply_map(tasks, change);
	case CHANGE_FORK:
		return apply_fork(tasks, change);
	case CHANGE_COMM:
	case CHANGE_EXEC:
		return apply_comm(tasks, change);
	case CHANGE_COMMAND:
		return apply_command(tasks, change);
	case CHANGE_SAMPLER:
		return apply_sampler(tasks, change);
	case CHANGE_HOLD:
		apply_hold(tasks, change);
		break;
	case CHANGE_EXIT:
		apply_exit(tasks, change);
		break;
	case CHANGE_UNKNOWN:
		tasks_clear(tasks);
		tasks->blind_until = MAX(tasks->blind_until, change->until);
		break;
	}
	return true;
}
