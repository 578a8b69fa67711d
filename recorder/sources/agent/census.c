#include "recorder/sources/agent/census.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>

#include "recorder/process/proc.h"

#define SHORTEST_INTERVAL_NS (50 * NS_PER_MS)
#define REST_PER_COST 200
/* More CPU time than this without samples means that the agent is blind to some of the process. */
#define MOST_UNSEEN_NS (40 * NS_PER_MS)
/* Chance may leave one part in this many unseen. */
#define TOLERANCE 8
#define MOST_ANCESTORS 1024

static void free_task(struct agent_task *task)
{
	task->process->threads--;
	close_fd(&task->trigger.fd);
	free(task);
}

static void free_process(struct agent_process *process)
{
	map_free(&process->mappings);
	free(process->mirror);
	free(process);
}

void census_clear(struct agent_census *census)
{
	map_each (entry, &census->tasks)
		free_task(entry->value.pointer);
	map_each (entry, &census->processes)
		free_process(entry->value.pointer);
	map_free(&census->tasks);
	map_free(&census->processes);
	map_free(&census->strangers);
}

struct agent_process *census_process(struct agent_census *census, uint32_t pid)
{
	struct agent_process *process = map_get_pointer(&census->processes, pid, 0);

	if (process)
		return process;
	process = calloc(1, sizeof(*process));
	if (!process || !map_put_pointer(&census->processes, pid, 0, process)) {
		free(process);
		return NULL;
	}
	process->pid = pid;
	return process;
}

struct agent_task *census_task(struct agent_census *census, uint32_t pid, uint32_t tid)
{
	struct agent_task *task = map_get_pointer(&census->tasks, pid, tid);
	struct agent_process *process = task ? NULL : census_process(census, pid);

	if (!process)
		return task;
	task = malloc(sizeof(*task));
	if (!task || !map_put_pointer(&census->tasks, pid, tid, task)) {
		free(task);
		return NULL;
	}
	*task = (struct agent_task){ .process = process, .tid = tid, .trigger.fd = -1 };
	process->threads++;
	return task;
}

void census_renew(struct agent_process *process)
{
	map_free(&process->mappings);
	*process = (struct agent_process){ .pid = process->pid,
					   .threads = process->threads,
					   .heap_time = process->heap_time,
					   .mirror = process->mirror };
}

static bool is_not_ours(void *context, const struct mapping *mapping)
{
	(void)context;
	return !starts_with(mapping->name, "/memfd:" AGENT_MEMORY_NAME " ");
}

/* A daemon has lost its ancestors, but it or its parent still has our memory. */
static bool is_of_command(const struct agent_census *census, uint32_t pid)
{
	uint32_t line[2] = { pid };

	for (size_t i = 0; i < MOST_ANCESTORS && pid > 1; i++) {
		AUTO(buffer_free) struct buffer text = {};

		if (pid == census->command_pid)
			return true;
		pid = strtoul(proc_stat(pid, 0, STAT_PARENT, &text), NULL, 10);
		line[1] = line[1] ?: pid;
	}
	for (size_t i = 0; i < ARRAY_SIZE(line); i++)
		if (line[i] && line[i] != (uint32_t)getpid() &&
		    !proc_each_mapping(line[i], line[i], PROT_WRITE, is_not_ours, NULL))
			return line[0] != (uint32_t)getpid();
	return false;
}

bool census_hand_over(struct agent_census *census, uint32_t pid, struct error *err)
{
	struct agent_process *process;

	if (!is_of_command(census, pid))
		return true;
	process = census_process(census, pid);
	if (!process)
		return fail_memory(err);
	process->was_offered = true;
	if (!fallback_take(census->fallback, pid, &process->is_traced, err))
		return false;
	/* If ptrace is refused, perf events have it back. Without them a part is better than none.
	 */
	if (!process->is_traced && !census->fallback->perf)
		return true;
	process->is_traced = true;
	agent_dismiss(census->memory, pid);
	map_each (entry, &census->tasks)
		if (entry->a == pid)
			close_fd(&((struct agent_task *)entry->value.pointer)->trigger.fd);
	return true;
}

bool census_hand_over_child(struct agent_census *census, uint32_t tid, struct error *err)
{
	AUTO(buffer_free) struct buffer status = proc_status((pid_t)tid);
	unsigned long pid = 0;

	return !proc_status_last(&status, "Tgid", &pid) || !is_of_command(census, pid) ||
	       fallback_take_child(census->fallback, tid, err);
}

void census_find_gone(struct agent_census *census)
{
	map_each (entry, &census->tasks) {
		struct agent_task *task = entry->value.pointer;

		task->is_gone = tgkill((pid_t)entry->a, (pid_t)task->tid, 0) != 0 && errno == ESRCH;
	}
}

static bool remove_gone(struct agent_census *census, uint64_t time, struct error *err)
{
	AUTO_VEC VEC(struct task) gone = {};
	AUTO_VEC struct indices empty = {};

	map_each (entry, &census->tasks)
		if (((struct agent_task *)entry->value.pointer)->is_gone &&
		    !vec_push(&gone, (struct task){ .pid = entry->a, .tid = entry->b }))
			return fail_memory(err);
	vec_each (each, &gone) {
		struct agent_task *task = map_get_pointer(&census->tasks, each->pid, each->tid);
		struct change exit = {
			.time = time, .kind = CHANGE_EXIT, .pid = each->pid, .tid = each->tid
		};

		if (!census->fallback->perf && !task->process->is_traced &&
		    !pipeline_change(census->fallback->setup->pipeline, &exit, err))
			return false;
		map_remove(&census->tasks, each->pid, each->tid);
		free_task(task);
	}
	map_each (entry, &census->processes)
		if (!((struct agent_process *)entry->value.pointer)->threads &&
		    !((struct agent_process *)entry->value.pointer)->heap_time &&
		    kill((pid_t)entry->a, 0) != 0 && errno == ESRCH && !vec_push(&empty, entry->a))
			return fail_memory(err);
	vec_each (pid, &empty) {
		free_process(map_get_pointer(&census->processes, *pid, 0));
		map_remove(&census->processes, *pid, 0);
		agent_readmit(census->memory, *pid);
	}
	return true;
}

/* How far a clock has moved since `last`, which is 0 before the first time. */
static uint64_t advance(uint32_t pid, enum tick_clock_kind kind, uint64_t *last)
{
	uint64_t before = *last;
	struct timespec now;

	if (clock_gettime(tick_clock_id(pid, kind), &now) != 0)
		return 0;
	*last = timespec_ns(now) + 1;
	return before ? *last - before : 0;
}

/*
 * Time in the kernel is left out: a long call has no sample until it returns. But user time goes by
 * ticks, and a thread that runs only around them gets more of it than its timer has counted.
 */
static bool is_unseen(const struct agent_census *census, struct agent_process *process,
		      bool has_losses)
{
	uint64_t user = advance(process->pid, TICKS_USER, &process->user_ns);
	uint64_t exact = advance(process->pid, TICKS_EXACT, &process->exact_ns);
	uint64_t pending = 2 * process->threads * census->step_ns;
	int64_t spent = has_losses ? 0 : (int64_t)MIN(user, exact);

	process->unseen_ns =
		MAX(process->unseen_ns + spent - spent / TOLERANCE - (int64_t)process->timed_ns, 0);
	process->timed_ns = 0;
	return (uint64_t)process->unseen_ns > MOST_UNSEEN_NS + pending;
}

/* A child is given until the next census to say who it is. */
static bool find_strangers(struct agent_census *census, struct indices *found)
{
	struct map strangers = {};
	bool done = true;

	map_each (entry, &census->tasks) {
		const struct agent_task *task = entry->value.pointer;
		AUTO(buffer_free) struct buffer list = {};
		uint32_t pid;

		if (task->process->is_traced ||
		    !read_file(
			    path_printf("/proc/%u/task/%u/children", task->process->pid, task->tid)
				    .text,
			    &list))
			continue;
		for (char *at = (char *)list.at; done && at && (pid = strtoul(at, &at, 10));)
			if (!map_get(&census->processes, pid, 0))
				done = map_get(&census->strangers, pid, 0) ?
					       vec_push(found, pid) :
					       map_put(&strangers, pid, 0, 1);
	}
	map_free(&census->strangers);
	census->strangers = strangers;
	return done;
}

bool census_finish(struct agent_census *census, uint64_t time, bool has_losses, struct error *err)
{
	uint64_t start = clock_ns(CLOCK_THREAD_CPUTIME_ID), cost;
	AUTO_VEC struct indices found = {};

	if (!remove_gone(census, time, err))
		return false;
	map_each (entry, &census->processes) {
		struct agent_process *process = entry->value.pointer;

		if (!process->was_offered && is_unseen(census, process, has_losses) &&
		    !vec_push(&found, process->pid))
			return fail_memory(err);
	}
	if (!census->fallback->perf && !find_strangers(census, &found))
		return fail_memory(err);
	cost = clock_ns(CLOCK_THREAD_CPUTIME_ID) - start;
	census->due = time + MAX(MIN(cost * REST_PER_COST, NS_PER_SECOND), SHORTEST_INTERVAL_NS);
	vec_each (pid, &found)
		if (!census_hand_over(census, *pid, err))
			return false;
	return true;
}
