#include "recorder/sources/perf/execs.h"

#include "recorder/process/command_line.h"

/* Samples wait in their rings meanwhile. An exec that has a CPU takes a tenth of this. */
#define LONGEST_LAG_NS (2 * NS_PER_MS)
#define PATIENCE_NS NS_PER_SECOND
#define MOST_REMEMBERED 4096

struct open_exec {
	uint64_t time;
	uint32_t pid;
	char comm[COMM_SIZE];
	struct command_line line;
	bool is_hopeless;
};

bool execs_follow(struct exec_watch *watch, struct change *change, struct error *err)
{
	struct open_exec exec = { .time = change->time,
				  .pid = change->pid,
				  .line = COMMAND_LINE_INIT };

	change->awaits_command = change->kind == CHANGE_EXEC;
	memcpy(exec.comm, change->comm, COMM_SIZE);
	if (change->awaits_command && !vec_push(&watch->open, exec))
		return fail_memory(err);
	/* The exec of a set-uid program ends our events, and so looks like an exit. */
	if (change->awaits_command || (change->kind == CHANGE_EXIT && change->tid == change->pid)) {
		watch->latest_time = MAX(watch->latest_time, change->time);
		if (change->time > map_get(&watch->latest, change->pid, 0) &&
		    !map_put(&watch->latest, change->pid, 0, change->time))
			return fail_memory(err);
	}
	return pipeline_change(watch->pipeline, change, err);
}

static bool is_current(const struct exec_watch *watch, const struct open_exec *exec)
{
	return exec->time > watch->doubt_until &&
	       map_get(&watch->latest, exec->pid, 0) == exec->time;
}

bool execs_read(struct exec_watch *watch)
{
	bool has_read = false;

	vec_each (exec, &watch->open) {
		exec->is_hopeless =
			!is_current(watch, exec) || !command_line_read(&exec->line, exec->pid) ||
			(!exec->line.words.len && monotonic_ns() > exec->time + PATIENCE_NS);
		has_read |= exec->line.words.len > 0;
	}
	return has_read;
}

static bool settle(struct exec_watch *watch, struct open_exec *exec, struct error *err)
{
	AUTO_FREE char *text = exec->is_hopeless || !is_current(watch, exec) ?
				       NULL :
				       command_line_text(&exec->line, exec->comm,
							 &watch->pipeline->objects.host.arguments);
	struct change change = { .time = exec->time,
				 .kind = CHANGE_COMMAND,
				 .pid = exec->pid,
				 .tid = exec->pid,
				 .command = text };

	memcpy(change.comm, exec->comm, COMM_SIZE);
	command_line_free(&exec->line);
	exec->pid = 0;
	return pipeline_change(watch->pipeline, &change, err);
}

bool execs_settle(struct exec_watch *watch, struct error *err)
{
	bool done = true;

	vec_each (exec, &watch->open)
		if (done && (exec->is_hopeless || exec->line.words.len || !is_current(watch, exec)))
			done = settle(watch, exec, err);
	vec_retain(exec, &watch->open, exec->pid);
	if (!watch->open.len && watch->latest.len > MOST_REMEMBERED) {
		map_free(&watch->latest);
		execs_doubt(watch, watch->latest_time);
	}
	return done;
}

void execs_doubt(struct exec_watch *watch, uint64_t until)
{
	watch->doubt_until = MAX(watch->doubt_until, until);
}

uint64_t execs_lag(struct exec_watch *watch, uint64_t until)
{
	uint64_t horizon = until;

	vec_each (exec, &watch->open)
		horizon = MIN(horizon, MAX(exec->time - 1, until - LONGEST_LAG_NS));
	watch->reached = MIN(MAX(watch->reached, horizon), until);
	return until - watch->reached;
}

void execs_free(struct exec_watch *watch)
{
	vec_each (exec, &watch->open)
		command_line_free(&exec->line);
	vec_free(&watch->open);
	map_free(&watch->latest);
	*watch = (struct exec_watch){ .pipeline = watch->pipeline };
}
