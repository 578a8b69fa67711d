#include "recorder/sources/perf/deep.h"

#include <errno.h>

#include "recorder/runtimes/jvm/jvm.h"
#include "recorder/runtimes/python/python.h"
#include "recorder/sources/perf/remote_stack.h"
#include "recorder/sources/perf/stand_in.h"
#include "recorder/sources/ptrace/refusal.h"
#include "recorder/sources/ptrace/rival.h"
#include "recorder/sources/ptrace/source.h"

/* A sample cannot have over 64 KiB, so the kernel takes its other parts off a copy of that size. */
#define SURE_COPY (62 * KIB)
/*
 * A walk that leaves a copy which is not full has gone to another stack, or astray. So that takes
 * several, close enough to cost more than one sample in this many.
 */
#define STRAY_WEIGHT 400
#define ENOUGH_STRAYS (2 * STRAY_WEIGHT)
#define STRAY_ALERT_NS (5 * NS_PER_MS)
/* At the first sign of an overflow, the rings are read without delay for so long. */
#define ALERT_NS (100 * NS_PER_MS)
#define ALERT_MS 1
/* While a program that has overflowed is running again, and is not traced yet. */
#define WARY_MS 5

enum deep_state {
	DEEP_WATCHED,
	DEEP_TRACED,
	DEEP_REFUSED,
};

struct deep_process {
	uint64_t started_at; /* tells it from an earlier one of that pid, and from its last program
			      */
	enum deep_state state;
	unsigned strays;
	uint64_t alert_until;
	size_t reach;			  /* of the kernel's copy, at the least */
	size_t loose_bytes, loose_wanted; /* to copy of a stack whose end the tracer cannot see */
	struct map accounts;		  /* a stand_in for each thread and event */
};

static void process_free(struct deep_process *process)
{
	map_each (entry, &process->accounts)
		stand_in_free(entry->value.pointer);
	map_free(&process->accounts);
	free(process);
}

void deep_clear(struct deep_stacks *deep)
{
	map_each (entry, &deep->processes)
		process_free(entry->value.pointer);
	map_free(&deep->processes);
	deep->is_alert = false;
}

void deep_free(struct deep_stacks *deep)
{
	deep_clear(deep);
	map_free(&deep->holes);
	map_free(&deep->programs);
	map_free(&deep->rivals);
	vec_free(&deep->stack.frames);
}

static bool expire(struct deep_stacks *deep, const struct deep_process *process, uint64_t time,
		   struct error *err)
{
	map_each (entry, &process->accounts)
		if (!stand_in_expire(entry->value.pointer, deep->setup->pipeline, time, err))
			return false;
	return true;
}

bool deep_settle(struct deep_stacks *deep, struct error *err)
{
	map_each (entry, &deep->processes)
		if (!expire(deep, entry->value.pointer, UINT64_MAX, err))
			return false;
	return true;
}

static bool forget(struct deep_stacks *deep, uint32_t pid, struct error *err)
{
	struct deep_process *process = map_get_pointer(&deep->processes, pid, 0);
	bool done;

	if (!process)
		return true;
	done = expire(deep, process, UINT64_MAX, err);
	map_remove(&deep->processes, pid, 0);
	process_free(process);
	return done;
}

static const struct process *task_of(const struct deep_stacks *deep, uint32_t pid)
{
	return map_get_pointer(&deep->setup->pipeline->tasks.processes, pid, 0);
}

/* NULL if nothing is known of the program that has this pid at the time reached. */
static struct deep_process *find_process(const struct deep_stacks *deep, uint32_t pid)
{
	struct deep_process *process = map_get_pointer(&deep->processes, pid, 0);
	const struct process *task = process ? task_of(deep, pid) : NULL;

	return task && task->started_at == process->started_at ? process : NULL;
}

/* The kernel puts a program below its libraries. */
static uint32_t program_of(const struct process *task)
{
	vec_each (region, &task->regions)
		if (region->object->record.kind == OBJECT_FILE)
			return region->object->record.id;
	return NO_OBJECT;
}

static struct deep_process *add_process(struct deep_stacks *deep, const struct process *task,
					struct error *err)
{
	struct deep_process *process;

	if (!forget(deep, task->pid, err))
		return NULL;
	process = malloc(sizeof(*process));
	if (!process || !map_put_pointer(&deep->processes, task->pid, 0, process)) {
		free(process);
		error_set_memory(err);
		return NULL;
	}
	*process = (struct deep_process){ .started_at = task->started_at,
					  .loose_wanted = LOOSE_STACK };
	return process;
}

static const struct perf_event_attr *attr_of(const struct deep_stacks *deep, uint32_t id)
{
	const struct perf_event *event = deep->events->at;

	while (event->role != ROLE_SAMPLES || event->id != id)
		event++;
	return &event->attr;
}

static size_t sure_reach(const struct deep_stacks *deep, const struct capture *capture)
{
	return MIN(attr_of(deep, capture->event)->sample_stack_user, SURE_COPY);
}

static bool is_full(const struct deep_stacks *deep, const struct capture *sample)
{
	return sample->user.stack_size >= sure_reach(deep, sample);
}

/* Whether its walk, which was the last, lacked memory that the kernel will never copy. */
static bool was_out_of_reach(struct deep_stacks *deep, const struct capture *sample,
			     uint64_t overruns_before)
{
	return deep->setup->pipeline->unwinder.overruns != overruns_before && sample->user.arch &&
	       (!remote_stack_fill_holes(sample, &deep->holes) || is_full(deep, sample));
}

static struct stand_in *find_account(const struct deep_stacks *deep, struct deep_process *process,
				     const struct capture *capture, struct error *err)
{
	struct stand_in *account =
		map_get_pointer(&process->accounts, capture->tid, capture->event);

	if (account)
		return account;
	account = calloc(1, sizeof(*account));
	if (!account ||
	    !map_put_pointer(&process->accounts, capture->tid, capture->event, account)) {
		free(account);
		error_set_memory(err);
		return NULL;
	}
	account->reach = sure_reach(deep, capture);
	return account;
}

static bool take_traced(struct deep_stacks *deep, struct deep_process *process,
			const struct capture *sample, struct error *err)
{
	struct pipeline *pipeline = deep->setup->pipeline;
	struct stand_in *account = find_account(deep, process, sample, err);
	uint64_t overruns = pipeline->unwinder.overruns;
	const struct thread *thread;

	if (!account || !pipeline_unwind(pipeline, sample, &deep->stack, err))
		return false;
	thread = tasks_thread(&pipeline->tasks, sample->pid, sample->tid);
	account->cpu_ns += sample->weight;
	if (!was_out_of_reach(deep, sample, overruns))
		return pipeline_put(pipeline, sample, thread_names(thread), &deep->stack, err);
	if (is_full(deep, sample))
		account->reach = sample->user.stack_size;
	return stand_in_hold(account, sample, thread, &deep->stack, err);
}

static const char *name_of(const struct deep_stacks *deep, uint32_t pid)
{
	const struct thread *leader =
		map_get_pointer(&deep->setup->pipeline->tasks.threads, pid, 0);

	return leader ? leader->comm : NULL;
}

/* The pipeline is behind, and the process may be another program by now. */
static bool has_changed_name(const struct deep_stacks *deep, uint32_t pid)
{
	AUTO(buffer_free) struct buffer now = {};
	const char *name = name_of(deep, pid);

	return name && read_file(path_printf("/proc/%u/comm", pid).text, &now) &&
	       !streq(buffer_text(&now), path_printf("%s\n", name).text);
}

static bool tell_refusal(struct deep_stacks *deep, uint32_t pid, const char *cause,
			 struct error *err)
{
	struct error text;

	if (deep->has_told)
		return true;
	deep->has_told = true;
	error_set(
		&text,
		"stacks of %s that go beyond the kernel's copy are cut, as tr cannot trace it: %s",
		name_of(deep, pid) ?: "a process", cause);
	return pipeline_caveat(deep->setup->pipeline, "", text.text, err);
}

/* Who asks for frame pointers wants no more than those, but Java's code has none unless told to. */
static bool may_trace(const struct deep_stacks *deep, const struct process *task)
{
	return deep->ptrace && (deep->setup->sampling->call_graph == CALL_GRAPH_DWARF ||
				(task && jvm_omits_frame_pointers(task)));
}

static bool trace(struct deep_stacks *deep, const struct process *task,
		  struct deep_process *process, struct error *err)
{
	const struct object *rival;
	pid_t pid = (pid_t)task->pid;
	int refusal;

	/* A Python is about to be sampled in step anyway. */
	if (task->sampler || python_is_in(task))
		return true;
	rival = ptrace_find_rival(task, &deep->rivals);
	if (rival) {
		process->state = DEEP_REFUSED;
		return tell_refusal(
			deep, pid,
			path_printf("%s may need ptrace itself", path_base(rival->record.path))
				.text,
			err);
	}
	if (!map_put(&deep->programs, program_of(task), 0, 1))
		return fail_memory(err);
	if (has_changed_name(deep, pid))
		return true;
	if (!ptrace_stand_in(deep->ptrace, pid, process->reach, process->loose_wanted, &refusal,
			     err))
		return false;
	process->loose_bytes = process->loose_wanted;
	process->state = refusal ? DEEP_REFUSED : DEEP_TRACED;
	return !refusal || refusal == ESRCH || refusal == ECANCELED ||
	       tell_refusal(deep, pid, ptrace_explain(pid, refusal).text, err);
}

/* Of the last walk. */
static bool was_near_the_limit(const struct deep_stacks *deep, const struct capture *sample)
{
	const struct walked_frames *frames = &deep->setup->pipeline->unwinder.frames;

	return frames->len && vec_last(frames)->sp > sample->user.stack_address + SURE_COPY / 2;
}

/* Leaves `*found` NULL for a process that has no program yet, or has another sampler. */
static bool find_or_add(struct deep_stacks *deep, const struct capture *capture,
			struct deep_process **found, struct error *err)
{
	const struct process *task = task_of(deep, capture->pid);

	*found = NULL;
	if (!task || (task->is_between_programs && capture->in_kernel) || task->sampler)
		return true;
	*found = find_process(deep, capture->pid) ?: add_process(deep, task, err);
	if (*found && !(*found)->reach)
		(*found)->reach = sure_reach(deep, capture);
	return *found;
}

static bool take_untraced(struct deep_stacks *deep, struct deep_process *process,
			  const struct capture *sample, struct error *err)
{
	struct pipeline *pipeline = deep->setup->pipeline;
	uint64_t overruns = pipeline->unwinder.overruns, written = pipeline->sink.totals.samples;
	bool is_cut, is_ominous;

	if (!pipeline_sample(pipeline, sample, err))
		return false;
	is_cut = was_out_of_reach(deep, sample, overruns);
	if (!may_trace(deep, task_of(deep, sample->pid)) ||
	    pipeline->sink.totals.samples == written)
		return true;
	is_ominous = pipeline->unwinder.overruns != overruns || was_near_the_limit(deep, sample);
	if (is_ominous && !find_or_add(deep, sample, &process, err))
		return false;
	if (!process || process->state != DEEP_WATCHED)
		return true;
	if (is_ominous && !process->alert_until)
		process->alert_until = sample->time + ALERT_NS;
	if (!is_cut) {
		process->strays -= process->strays > 0;
		return true;
	}
	process->strays += STRAY_WEIGHT;
	process->alert_until = MAX(process->alert_until, sample->time + STRAY_ALERT_NS);
	return (process->strays <= ENOUGH_STRAYS && !is_full(deep, sample)) ||
	       trace(deep, task_of(deep, sample->pid), process, err);
}

/* Brings the pipeline to the capture's time. Leaves `*found` NULL if that is not to be recorded. */
static bool reach_process(struct deep_stacks *deep, const struct capture *capture,
			  struct deep_process **found, struct error *err)
{
	struct pipeline *pipeline = deep->setup->pipeline;
	uint64_t ignored;

	*found = NULL;
	return pipeline_reach(pipeline, capture->time, &ignored, err) &&
	       (pipeline->timeline.is_off || pipeline->sink.is_full ||
		find_or_add(deep, capture, found, err));
}

bool deep_take_sample(struct deep_stacks *deep, const struct capture *sample, struct error *err)
{
	struct deep_process *process = NULL;
	const struct process *task;

	if ((deep->processes.len || deep->programs.len) &&
	    !reach_process(deep, sample, &process, err))
		return false;
	/* A program that has overflowed once may not run long enough to be caught at it again. */
	task = process && process->state == DEEP_WATCHED ? task_of(deep, sample->pid) : NULL;
	if (task && may_trace(deep, task) && map_get(&deep->programs, program_of(task), 0) &&
	    !trace(deep, task, process, err))
		return false;
	return process && process->state == DEEP_TRACED ? take_traced(deep, process, sample, err) :
							  take_untraced(deep, process, sample, err);
}

/* What the kernel would have given at that moment. */
static struct capture as_sample(struct capture stop, const struct perf_event_attr *attr,
				size_t reach)
{
	size_t chain = attr->exclude_callchain_user ? 0 :
		       attr->sample_max_stack	    ?:
						      PERF_MAX_STACK_DEPTH;

	stop.user.stack_size = MIN(stop.user.stack_size, reach);
	stop.user.other = (struct stack_piece){};
	stop.user_chain_is_cut = chain && stop.user_chain.len >= chain;
	stop.user_chain.len = MIN(stop.user_chain.len, chain);
	return stop;
}

static bool take_stop(struct deep_stacks *deep, struct capture *stop, struct error *err)
{
	const struct perf_event_attr *attr = attr_of(deep, stop->event);
	struct pipeline *pipeline = deep->setup->pipeline;
	struct deep_process *process;
	struct stand_in *account;
	struct capture sample;
	enum kernel_entry entry;
	enum stack_end end;
	uint64_t overruns;

	if (!reach_process(deep, stop, &process, err))
		return false;
	if (!process || process->state != DEEP_TRACED)
		return true;
	account = find_account(deep, process, stop, err);
	if (!account)
		return false;
	stand_in_watch(account,
		       MAX(sampling_period(deep->setup->sampling),
			   (stop->user.stack_size + stop->user.other.size) * REST_NS_PER_BYTE));
	entry = stand_in_entry_of_stop(stop);
	if (attr->exclude_kernel && (stop->in_kernel || entry == ENTRY_SYSTEM_CALL))
		return true;
	stop->in_kernel = false;
	sample = as_sample(*stop, attr, account->reach);
	overruns = pipeline->unwinder.overruns;
	if (!unwinder_walk(&pipeline->unwinder, &sample, task_of(deep, stop->pid), &end, err))
		return false;
	if (pipeline->unwinder.overruns == overruns++) {
		account->has_surfaced = true;
		return true;
	}
	if (!pipeline_unwind(pipeline, stop, &deep->stack, err))
		return false;
	if (pipeline->unwinder.overruns != overruns && process->loose_bytes < DEEPEST_STACK &&
	    (stop->user.stack_size == process->loose_bytes ||
	     stop->user.other.size == process->loose_bytes)) {
		process->loose_wanted = MIN(4 * process->loose_bytes, DEEPEST_STACK);
		return true;
	}
	return stand_in_take_stop(account, entry, pipeline, &deep->stack, err);
}

bool deep_reach(struct deep_stacks *deep, uint64_t time, struct error *err)
{
	while (deep->ptrace) {
		AUTO_FREE struct capture *stop = ptrace_next_stop(deep->ptrace, time);

		if (!stop)
			break;
		if (!take_stop(deep, stop, err))
			return false;
	}
	return true;
}

/* A map cannot lose entries while it is gone through. */
static bool drop_ended(struct deep_stacks *deep, struct deep_process *process, struct error *err)
{
	struct pipeline *pipeline = deep->setup->pipeline;
	AUTO_VEC VEC(struct map_entry) ended = {};

	map_each (entry, &process->accounts)
		if (!map_get(&pipeline->tasks.threads, entry->a, 0) && !vec_push(&ended, *entry))
			return fail_memory(err);
	vec_each (entry, &ended) {
		if (!stand_in_expire(entry->value.pointer, pipeline, UINT64_MAX, err))
			return false;
		stand_in_free(entry->value.pointer);
		map_remove(&process->accounts, entry->a, entry->b);
	}
	return true;
}

static bool tend_process(struct deep_stacks *deep, uint32_t pid, uint64_t time, struct error *err)
{
	struct deep_process *process = find_process(deep, pid);

	if (!process)
		return forget(deep, pid, err);
	deep->is_alert |= process->state == DEEP_WATCHED && time < process->alert_until;
	if (process->state == DEEP_TRACED && process->loose_wanted > process->loose_bytes &&
	    !trace(deep, task_of(deep, pid), process, err))
		return false;
	return expire(deep, process, time, err) && drop_ended(deep, process, err);
}

static bool awaits_known_program(const struct deep_stacks *deep)
{
	map_each (entry, &deep->setup->pipeline->tasks.processes) {
		const struct process *task = entry->value.pointer;
		const struct deep_process *process = find_process(deep, task->pid);

		if ((!process || process->state == DEEP_WATCHED) && !task->sampler &&
		    map_get(&deep->programs, program_of(task), 0))
			return true;
	}
	return false;
}

bool deep_tend(struct deep_stacks *deep, uint64_t time, struct error *err)
{
	AUTO_VEC struct indices pids = {};
	uint64_t ignored;

	deep->is_alert = false;
	if (!deep_reach(deep, time, err) ||
	    ((deep->processes.len || deep->programs.len) &&
	     !pipeline_reach(deep->setup->pipeline, time, &ignored, err)))
		return false;
	deep->is_wary = deep->programs.len && awaits_known_program(deep);
	map_each (entry, &deep->processes)
		if (!vec_push(&pids, entry->a))
			return fail_memory(err);
	vec_each (pid, &pids)
		if (!tend_process(deep, *pid, time, err))
			return false;
	return true;
}

int deep_patience_ms(const struct deep_stacks *deep)
{
	return deep->is_alert ? ALERT_MS : deep->is_wary ? WARY_MS : INT_MAX;
}
