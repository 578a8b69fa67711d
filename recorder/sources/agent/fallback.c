#include "recorder/sources/agent/fallback.h"

#include "agent/memory.h"
#include "recorder/process/proc.h"
#include "recorder/runtimes/python/python.h"
#include "recorder/sources/perf/source.h"
#include "recorder/sources/ptrace/refusal.h"
#include "recorder/sources/ptrace/source.h"

/* By then the kernel has mapped the loader, if there is one; and the agent has spoken, if it can.
 */
#define LOADING_NS (4 * NS_PER_MS)
#define STARTING_NS (200 * NS_PER_MS)

static bool tell_refusal(struct fallback *fallback, const char *whose, uint32_t pid, int refusal,
			 struct error *err)
{
	const struct source_setup *setup = fallback->setup;
	char state = task_state((struct task){ .pid = pid, .tid = pid });
	AUTO(buffer_free) struct buffer comm = {};
	struct error text;

	if (fallback->has_told || !state || state == 'Z' || state == 'X' ||
	    !read_file(path_printf("/proc/%u/comm", pid).text, &comm))
		return true;
	fallback->has_told = true;
	error_set(&text,
		  "%s%.*s has no %s, as the agent cannot sample it and ptrace is refused: %s",
		  whose, (int)strcspn(buffer_text(&comm), "\n"), buffer_text(&comm),
		  fallback->perf ? "Python frames" : "samples",
		  ptrace_explain((pid_t)pid, refusal).text);
	tell_warning(setup->listener, "%s", text.text);
	return pipeline_caveat(setup->pipeline, "", text.text, err);
}

bool fallback_take(struct fallback *fallback, uint32_t pid, bool *is_taken, struct error *err)
{
	struct change back = {
		.time = monotonic_ns(), .kind = CHANGE_SAMPLER, .pid = pid, .tid = pid
	};
	int refusal;

	if (!ptrace_adopt(fallback->ptrace, (pid_t)pid, false, &refusal, err))
		return false;
	*is_taken = !refusal;
	if (*is_taken)
		return true;
	if (fallback->perf)
		perf_source_wake_clocks(fallback->perf);
	return tell_refusal(fallback, "", pid, refusal, err) &&
	       (!fallback->perf || pipeline_change(fallback->setup->pipeline, &back, err));
}

bool fallback_take_child(struct fallback *fallback, uint32_t tid, struct error *err)
{
	int refusal;

	return ptrace_adopt(fallback->ptrace, (pid_t)tid, true, &refusal, err) &&
	       (!refusal || tell_refusal(fallback, "a child of ", tid, refusal, err));
}

struct python_watch {
	struct event_source source;
	struct fallback *fallback;
};

static bool has_mapped(const struct process *process, const char *prefix)
{
	vec_each (region, &process->regions)
		if (starts_with(path_base(region->object->record.path), prefix))
			return true;
	return false;
}

/* When a process is to be given to ptrace; UINT64_MAX if never. */
static uint64_t due_time(const struct fallback *fallback, const struct process *process,
			 uint64_t reached)
{
	const struct ledger_process *heap =
		map_get_pointer(&fallback->setup->pipeline->ledger.processes, process->pid, 0);

	if (process->was_offered || !python_is_in(process))
		return UINT64_MAX;
	/* An agent that samples says so before it follows the heap. */
	if (heap && heap->is_followed)
		return reached;
	if (has_mapped(process, AGENT_LIBRARY))
		return process->started_at + STARTING_NS;
	/* A loader that has not come to libc may be waiting for a CPU, with the agent still ahead.
	 */
	if (has_mapped(process, "ld-linux") && !has_mapped(process, "libc.so"))
		return MIN(reached + LOADING_NS, process->started_at + STARTING_NS);
	return process->started_at + LOADING_NS;
}

static bool watch_watch(struct event_source *source, struct source_wait *wait)
{
	struct python_watch *watch = (struct python_watch *)source;
	uint64_t now = monotonic_ns();

	map_each (entry, &watch->fallback->setup->pipeline->tasks.processes) {
		uint64_t due = MAX(due_time(watch->fallback, entry->value.pointer, now), now);

		wait->timeout_ms =
			(int)MIN((uint64_t)wait->timeout_ms, (due - now) / NS_PER_MS + 1);
	}
	return true;
}

static bool offer_due(struct fallback *fallback, uint64_t time, struct error *err)
{
	map_each (entry, &fallback->setup->pipeline->tasks.processes) {
		struct process *process = entry->value.pointer;
		bool is_taken;

		if (due_time(fallback, process, time) > time)
			continue;
		process->was_offered = true;
		if (!fallback_take(fallback, process->pid, &is_taken, err) ||
		    (is_taken && !perf_source_rest_clocks(fallback->perf, process->pid, err)))
			return false;
	}
	return true;
}

/* To seize many threads takes longer than the kernel's rings would last. */
static bool watch_attach(struct event_source *source, pid_t pid, struct error *err)
{
	struct fallback *fallback = ((struct python_watch *)source)->fallback;
	uint64_t now = monotonic_ns(), recorded;

	(void)pid;
	return target_is_command(&fallback->setup->sampling->target) ||
	       (pipeline_reach(fallback->setup->pipeline, now, &recorded, err) &&
		offer_due(fallback, now, err));
}

/* It goes by the time that the pipeline has reached, up to which the agents have been heard. */
static bool watch_drain(struct event_source *source, uint64_t until, struct error *err)
{
	struct fallback *fallback = ((struct python_watch *)source)->fallback;

	(void)until;
	return offer_due(fallback, fallback->setup->pipeline->sink.time, err);
}

static void watch_free(struct event_source *source)
{
	free(source);
}

struct event_source *python_watch_new(struct fallback *fallback, struct error *err)
{
	static const struct source_ops ops = { .attach = watch_attach,
					       .watch = watch_watch,
					       .drain = watch_drain,
					       .free = watch_free };
	struct python_watch *watch = malloc(sizeof(*watch));

	if (!watch) {
		error_set_memory(err);
		return NULL;
	}
	*watch = (struct python_watch){ .source.ops = &ops, .fallback = fallback };
	return &watch->source;
}
