#include "reader/profile/processes.h"

#include "reader/trace/runs.h"

#define UNKNOWN_COMMAND "[unknown]"

/* Chunks overlap in time, so these are sorted before they are followed. */
struct task_event {
	uint64_t time, order, origin;
	enum record_type type;
	struct task_record task; /* its strings are pooled */
};

struct task_events {
	struct trace *trace;
	VEC(struct task_event) all;
	struct map commands; /* the runs and pids of those that the recorder started */
};

static void task_events_free(struct task_events *events)
{
	vec_free(&events->all);
	map_free(&events->commands);
}

static const char *pool_command(struct trace *trace, const char *command, const char *comm)
{
	return pool_string(&trace->strings, command && *command ? command : comm);
}

static bool keep_task_event(void *context, const struct record *record, struct error *err)
{
	struct task_events *events = context;
	struct task_event event = { .time = record->time,
				    .order = events->all.len,
				    .origin = record->from,
				    .type = record->type,
				    .task = record->task };

	if (record->type == RECORD_RUN_START)
		return map_put(&events->commands, record->run.run, record->run.pid, 1) ||
		       fail_memory(err);
	if (record->type == RECORD_COMM &&
	    (record->task.exec || (record->task.command && *record->task.command))) {
		event.task.comm = pool_string(&events->trace->strings, record->task.comm);
		event.task.command =
			pool_command(events->trace, record->task.command, record->task.comm);
		if (!event.task.comm || !event.task.command)
			return fail_memory(err);
	} else if (record->type != RECORD_FORK && record->type != RECORD_EXIT) {
		return true;
	}
	return vec_push(&events->all, event) || fail_memory(err);
}

static int compare_task_events(const void *left, const void *right)
{
	const struct task_event *a = left, *b = right;

	return COMPARE(a->time, b->time) ?: COMPARE(a->order, b->order);
}

static uint32_t latest_of(const struct processes *processes, uint64_t run, uint64_t pid)
{
	return (uint32_t)map_get(&processes->latest, run, pid) - 1;
}

static bool add_program(struct traced_process *process, uint64_t time, const char *command,
			const char *comm)
{
	process->command = command;
	return command && vec_push(&process->programs, (struct process_program){ .start = time,
										 .command = command,
										 .comm = comm });
}

/* Back by the lowest bit of the count, as in a Fenwick tree. */
static void link_reuse(const struct processes *processes, struct traced_process *process)
{
	const struct traced_process *all = processes->all.at;

	process->much_earlier = process->earlier;
	if (process->earlier == NO_PROCESS)
		return;
	process->reuses = all[process->earlier].reuses + 1;
	while (all[process->much_earlier].reuses > (process->reuses & (process->reuses - 1)))
		process->much_earlier = all[process->much_earlier].much_earlier;
}

static struct traced_process *add_process(struct processes *processes, uint64_t run, uint64_t pid,
					  uint64_t time, const char *command)
{
	struct traced_process process = { .run = run,
					  .pid = pid,
					  .parent = NO_PROCESS,
					  .earlier = latest_of(processes, run, pid),
					  .start = time,
					  .end = time };

	link_reuse(processes, &process);
	if (!vec_push(&processes->all, process) ||
	    !map_put(&processes->latest, run, pid, processes->all.len) ||
	    !add_program(vec_last(&processes->all), time,
			 pool_command(processes->trace, command, UNKNOWN_COMMAND), UNKNOWN_COMMAND))
		return NULL;
	return vec_last(&processes->all);
}

/* One that is not known, or has ended, is made up: its fork was not recorded. */
static struct traced_process *find_living(struct processes *processes, uint64_t run, uint64_t pid,
					  uint64_t time, const char *command)
{
	uint32_t index = latest_of(processes, run, pid);

	if (index == NO_PROCESS || processes->all.at[index].has_end)
		return add_process(processes, run, pid, time, command);
	processes->all.at[index].end = time;
	return &processes->all.at[index];
}

static bool follow_fork(struct processes *processes, uint64_t run, const struct task_event *event)
{
	const struct task_record *task = &event->task;
	struct traced_process *child,
		*parent = find_living(processes, run, task->parent_pid, event->time, NULL);
	uint32_t index;

	if (!parent)
		return false;
	if (task->pid == task->parent_pid) {
		parent->threads += task->tid != task->pid;
		return true;
	}
	index = parent - processes->all.at;
	child = add_process(processes, run, task->pid, event->time, parent->command);
	if (!child)
		return false;
	child->parent = index;
	child->programs.at->comm = vec_last(&processes->all.at[index].programs)->comm;
	child->has_start = child->programs.at->is_inherited = true;
	return true;
}

static bool follow_comm(struct processes *processes, uint64_t run, const struct task_event *event)
{
	size_t known = processes->all.len;
	struct traced_process *process =
		find_living(processes, run, event->task.pid, event->time, event->task.command);

	if (!process)
		return false;
	if (processes->all.len > known) {
		process->programs.at->comm = event->task.comm;
		return true;
	}
	/* The recorder has found it running, and has looked up its line. */
	if (!event->task.exec && process->programs.len == 1 &&
	    streq(process->command, UNKNOWN_COMMAND)) {
		process->command = process->programs.at->command = event->task.command;
		process->programs.at->comm = event->task.comm;
	}
	if (!event->task.exec)
		return true;
	process->threads = 0;
	process->lacks_leader = false;
	return add_program(process, event->time, event->task.command, event->task.comm);
}

static bool follow_exit(struct processes *processes, uint64_t run, const struct task_event *event)
{
	uint32_t index = latest_of(processes, run, event->task.pid);
	struct traced_process *process =
		index == NO_PROCESS ?
			add_process(processes, run, event->task.pid, event->time, NULL) :
			&processes->all.at[index];
	bool is_leader = event->task.tid == event->task.pid;

	if (!process)
		return false;
	process->end = event->time;
	/* The leader may go first. Threads whose forks were not recorded were never counted. */
	process->lacks_leader |= is_leader;
	process->threads -= !is_leader && process->threads;
	process->has_end = process->lacks_leader && !process->threads;
	return true;
}

static bool follow(struct processes *processes, const struct task_events *events,
		   const struct task_event *event)
{
	uint64_t run = trace_run_at(processes->trace, event->origin, event->time);

	/* The agent tells of the command's own fork, whose parent is the recorder. */
	if (event->type == RECORD_FORK && map_get(&events->commands, run, event->task.pid) &&
	    latest_of(processes, run, event->task.pid) == NO_PROCESS)
		return true;
	if (event->type == RECORD_FORK)
		return follow_fork(processes, run, event);
	return (event->type == RECORD_COMM ? follow_comm : follow_exit)(processes, run, event);
}

/* If no record is missing, one with no fork or exit lived as long as its run was recorded. */
static void settle(struct processes *processes)
{
	const struct trace *trace = processes->trace;
	bool is_whole = !trace->lost_changes && !trace->damaged && !trace->repaired &&
			!trace_missing_ns(trace);

	vec_each (process, &processes->all) {
		struct trace_run run = process->run < trace->runs.len ?
					       trace->runs.at[process->run] :
					       (struct trace_run){};
		bool is_last = latest_of(processes, process->run, process->pid) ==
			       process - processes->all.at;
		uint64_t end;

		if (is_whole && !process->has_start && process->earlier == NO_PROCESS)
			process->start = MIN(process->start, run.start ?: UINT64_MAX);
		if (is_whole && !process->has_end && is_last)
			process->end = MAX(process->end, run.end);
		process->programs.at->start = process->start;
		end = process->end;
		for (size_t i = process->programs.len; i--; end = process->programs.at[i].start)
			process->programs.at[i].end = end;
	}
}

/* Also outside the filter's times, since a process may have begun long before those. */
static bool read_whole(const struct trace *trace, uint32_t skipped_types,
		       const struct visitor *visitor, struct error *err)
{
	struct excerpt excerpt = { .skipped_types = skipped_types | 1U << CHUNK_MARKS |
						    1U << CHUNK_SYMBOLS };
	struct decoded decoded;

	return decode_excerpt(trace->input.fd, &excerpt, visitor, &decoded, err) ||
	       fail_within(err, "%s", trace->input.name);
}

bool processes_load(struct processes *processes, struct trace *trace, struct error *err)
{
	AUTO(task_events_free) struct task_events events = { .trace = trace };
	struct visitor visitor = { .context = &events, .record = keep_task_event };

	*processes = (struct processes){ .trace = trace };
	if (!read_whole(trace, 1U << CHUNK_SAMPLES, &visitor, err))
		return false;
	vec_sort(&events.all, compare_task_events);
	vec_each (event, &events.all)
		if (!follow(processes, &events, event))
			return fail_memory(err);
	settle(processes);
	return true;
}

struct traced_process *processes_find(const struct processes *processes, uint64_t run, uint64_t pid,
				      uint64_t time)
{
	uint32_t index = latest_of(processes, run, pid);
	struct traced_process *process = index == NO_PROCESS ? NULL : &processes->all.at[index];

	while (process && process->start > time && process->earlier != NO_PROCESS) {
		struct traced_process *far = &processes->all.at[process->much_earlier];

		process = far->start > time ? far : &processes->all.at[process->earlier];
	}
	return process;
}

struct process_program *process_program_at(const struct traced_process *process, uint64_t time)
{
	size_t low = 0, high = process->programs.len;

	while (low + 1 < high) {
		size_t middle = low + (high - low) / 2;

		if (process->programs.at[middle].start <= time)
			low = middle;
		else
			high = middle;
	}
	return &process->programs.at[low];
}

static bool weigh_sample(void *context, const struct sample *sample, struct error *err)
{
	struct processes *processes = context;
	struct trace *trace = processes->trace;
	const struct thread_record *thread = sample->thread;
	uint64_t before = sample->time - !!sample->time; /* which is what it stands for */
	struct traced_process *process =
		processes_find(processes, thread->run, thread->pid, before) ?:
			add_process(processes, thread->run, thread->pid, sample->time, NULL);
	struct process_program *program;

	if (!process)
		return fail_memory(err);
	program = process_program_at(process, before);
	if (sample->event < trace->events.len &&
	    trace->events.at[sample->event].state == STATE_RUNNING) {
		process->cpu_ns += sample->weight;
		program->cpu_ns += sample->weight;
	}
	if (!process->has_start)
		process->start = MIN(process->start, sample->time);
	if (!process->has_end)
		process->end = MAX(process->end, sample->time);
	if (streq(program->command, UNKNOWN_COMMAND))
		program->command = pool_command(trace, thread->command, thread->comm);
	return program->command || fail_memory(err);
}

bool processes_weigh(struct processes *processes, struct error *err)
{
	struct visitor visitor = { .context = processes, .sample = weigh_sample };

	if (!read_whole(processes->trace, 0, &visitor, err))
		return false;
	vec_each (process, &processes->all) {
		struct process_program *first = process->programs.at;

		if (first->is_inherited && streq(first->command, UNKNOWN_COMMAND))
			first->command = process_program_at(&processes->all.at[process->parent],
							    first->start)
						 ->command;
		process->command = vec_last(&process->programs)->command;
	}
	settle(processes);
	return true;
}

static bool needs_samples(const struct processes *processes)
{
	vec_each (process, &processes->all)
		if (process->earlier != NO_PROCESS || !process->has_end ||
		    streq(process->programs.at->command, UNKNOWN_COMMAND))
			return true;
	return false;
}

bool processes_weigh_whole(struct processes *processes, const struct profile *profile,
			   struct error *err)
{
	const struct trace *trace = &profile->trace;

	if (filter_is_set(&profile->options->filter) || needs_samples(processes))
		return processes_weigh(processes, err);
	vec_each (bucket, &profile->buckets) {
		const struct context *context = &profile->contexts.at[bucket->context];
		uint32_t index = latest_of(processes, context->thread.run, context->thread.pid);

		if (index != NO_PROCESS && context->event < trace->events.len &&
		    trace->events.at[context->event].state == STATE_RUNNING)
			processes->all.at[index].cpu_ns += bucket->cost.weight;
	}
	return true;
}

/* Of a program with no sample, only its first thread is known, and neither its CPUs nor its spans.
 */
static bool takes_unsampled(const struct profile *profile, const struct traced_process *process,
			    const struct process_program *program)
{
	struct thread_record leader = { .run = process->run,
					.pid = process->pid,
					.tid = process->pid,
					.comm = program->comm,
					.command = program->command };

	return !streq(program->command, UNKNOWN_COMMAND) && !profile->options->filter.cpus.len &&
	       !profile->spans && profile_takes_thread(profile, &leader);
}

static bool choose(struct processes *processes, struct profile *profile, struct error *err)
{
	struct range times = filter_times(&profile->options->filter, profile->trace.span.first);
	AUTO(map_free) struct map sampled = {};

	if (!processes_weigh(processes, err))
		return false;
	vec_each (bucket, &profile->buckets) {
		const struct context *context = &profile->contexts.at[bucket->context];
		const char *command =
			pool_string(&profile->trace.strings, context_command(context));

		if (!command || !map_put(&sampled, context->thread.run << 32 ^ context->thread.pid,
					 (uintptr_t)command, 1))
			return fail_memory(err);
	}
	vec_each (process, &processes->all)
		vec_each (program, &process->programs)
			process->is_chosen |= program->is_chosen =
				program->start < times.end && program->end >= times.start &&
				(map_get(&sampled, process->run << 32 ^ process->pid,
					 (uintptr_t)program->command) ||
				 takes_unsampled(profile, process, program));
	return true;
}

bool processes_load_chosen(struct processes *processes, struct profile *profile, struct error *err)
{
	return processes_load(processes, &profile->trace, err) && choose(processes, profile, err);
}

static bool has_several_pids(const struct profile *profile)
{
	vec_each (context, &profile->contexts)
		if (context->thread.pid != profile->contexts.at->thread.pid)
			return true;
	return false;
}

bool processes_load_tree(struct processes *processes, struct profile *profile, struct error *err)
{
	return processes_load(processes, &profile->trace, err) &&
	       ((processes->all.len < 2 && !has_several_pids(profile)) ||
		choose(processes, profile, err));
}

void processes_free(struct processes *processes)
{
	vec_each (process, &processes->all)
		vec_free(&process->programs);
	vec_free(&processes->all);
	map_free(&processes->latest);
}
