#include "recorder/sources/perf/wait_stack.h"

#include "agent/python/copy.h"
#include "recorder/runtimes/python/python.h"
#include "recorder/runtimes/python/remote.h"
#include "recorder/sources/perf/remote_stack.h"
#include "recorder/sources/waits/syscalls.h"

#define MOST_LOOKS 32
/* Of a look that has no stack. */
#define NO_PROGRAM UINT64_MAX

struct watched_python {
	struct remote_python *remote;
	uint64_t started_at;
	size_t regions;
};

static bool wants_python(const struct wait_stacks *all)
{
	return all->sampling->call_graph != CALL_GRAPH_NONE &&
	       !target_is_wide(&all->sampling->target);
}

bool wait_stacks_have_python(const struct wait_stacks *all)
{
	if (wants_python(all))
		map_each (entry, &all->pipeline->tasks.processes)
			if (python_is_in(entry->value.pointer))
				return true;
	return false;
}

static const struct process *find_python_process(const struct wait_stacks *all, uint32_t pid)
{
	const struct process *process = map_get_pointer(&all->pipeline->tasks.processes, pid, 0);

	return process && python_is_in(process) && wants_python(all) ? process : NULL;
}

bool wait_stacks_is_python(const struct wait_stacks *all, uint32_t pid)
{
	return find_python_process(all, pid);
}

static void free_python(struct watched_python *python)
{
	if (python)
		remote_python_free(python->remote);
	free(python);
}

/* NULL when out of memory. */
static struct remote_python *find_remote(struct wait_stacks *all, const struct process *process)
{
	struct watched_python *python = map_get_pointer(&all->pythons, process->pid, 0);

	if (!python) {
		python = calloc(1, sizeof(*python));
		if (!python || !map_put_pointer(&all->pythons, process->pid, 0, python)) {
			free(python);
			return NULL;
		}
	}
	if (!python->remote || python->started_at != process->started_at) {
		remote_python_free(python->remote);
		python->remote = remote_python_new(process->pid);
	} else if (python->regions != process->regions.len) {
		remote_python_doubt(python->remote);
	}
	python->started_at = process->started_at;
	python->regions = process->regions.len;
	return python->remote;
}

void wait_stacks_forget_thread(struct wait_stacks *all, struct task task)
{
	struct watched_python *python = map_get_pointer(&all->pythons, task.pid, 0);

	if (python && python->remote)
		remote_python_forget(python->remote, task.tid);
}

void wait_stacks_prune(struct wait_stacks *all)
{
	struct map all_of_them = all->pythons;

	all->pythons = (struct map){};
	map_each (entry, &all_of_them)
		if (!find_python_process(all, entry->a) ||
		    !map_put_pointer(&all->pythons, entry->a, 0, entry->value.pointer))
			free_python(entry->value.pointer);
	map_free(&all_of_them);
}

void wait_stacks_clear(struct wait_stacks *all)
{
	map_each (entry, &all->pythons)
		free_python(entry->value.pointer);
	map_free(&all->pythons);
	buffer_free(&all->native_copy);
	buffer_free(&all->python_copy);
}

static bool is_outside_python(const struct objects *objects, const struct kept_stack *stack)
{
	vec_each (frame, &stack->frames)
		if (frame->object != NO_OBJECT &&
		    objects->all.at[frame->object - 1]->record.flags & OBJECT_INTERPRETER)
			return false;
	return stack->end == STACK_WHOLE;
}

/* A stack that runs Python says that its frames are missing, in case no look finds them. */
static bool unwind_native(struct wait_stacks *all, struct wait_stack *stack, struct capture capture,
			  struct error *err)
{
	static const struct python_copy_head missing = { .flags = PYTHON_COPY_IS_CUT };

	if (!stack->was_outside_python)
		capture.runtime_frames = cursor_over(&missing, sizeof(missing));
	return pipeline_unwind(all->pipeline, &capture, &stack->kept.stack, err);
}

bool wait_stack_take(struct wait_stacks *all, struct wait_stack *stack,
		     const struct capture *capture, struct error *err)
{
	uint64_t recorded;

	wait_stack_reset(stack);
	all->come_with_switches = stack->is_known = true;
	if (!pipeline_reach(all->pipeline, capture->time, &recorded, err))
		return false;
	if (!find_python_process(all, capture->pid))
		return pipeline_unwind(all->pipeline, capture, &stack->kept.stack, err);
	if (!unwind_native(all, stack, *capture, err))
		return false;
	if (is_outside_python(&all->pipeline->objects, &stack->kept.stack) !=
	    stack->was_outside_python) {
		stack->was_outside_python ^= true;
		if (!unwind_native(all, stack, *capture, err))
			return false;
	}
	return stack->was_outside_python || (stack->at_switch = capture_copy(capture)) ||
	       fail_memory(err);
}

static bool tell_denial(struct wait_stacks *all, struct error *err)
{
	bool was_told = all->was_denied;

	all->was_denied = true;
	return was_told ||
	       pipeline_caveat(all->pipeline, OFF_CPU_EVENT,
			       "the stacks of some blocked threads could not be read "
			       "(kernel.yama.ptrace_scope may forbid it); record as root",
			       err);
}

/* Tells the Pythons apart that one process may run. 0 if it runs none. */
static uint64_t program_of(const struct process *python)
{
	return python ? python->started_at + 1 : 0;
}

static void drop_looks(struct wait_stack *stack, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		free(stack->looks.at[i].capture);
		vec_free(&stack->looks.at[i].cause.waker.stack.frames);
	}
	vec_drop_front(&stack->looks, count);
}

static bool keep_look(struct wait_stacks *all, struct wait_stack *stack,
		      const struct capture *capture, struct wait_look look)
{
	drop_looks(stack, stack->looks.len == MOST_LOOKS);
	return vec_reserve(&stack->looks, stack->looks.len + 1) &&
	       (look.capture = capture_copy(capture)) && vec_push(&stack->looks, look) &&
	       (look.cause.waker.who.kind != WAKER_HOLDER ||
		kept_stack_set(&vec_last(&stack->looks)->cause.waker.stack,
			       cause_book_stack(&all->pipeline->causes, look.cause.waker.who.tid,
						look.blocked_at)));
}

static bool is_quickly_told(const struct blocked_call *call)
{
	enum wait_form form = syscall_wait_form(call);

	return form == WAITS_IN_FUTEX || form == WAITS_IN_SLEEP;
}

bool wait_stack_look(struct wait_stacks *all, struct wait_stack *stack, struct wait_turn turn,
		     struct error *err)
{
	const struct process *python = find_python_process(all, turn.task.pid);
	struct capture look = { .time = monotonic_ns(),
				.pid = turn.task.pid,
				.tid = turn.task.tid };
	struct blocked_call call = {};
	struct wait_cause cause = {};
	enum remote_stack_result result = remote_stack_locate(&look, &call);
	/* /proc does not tell a thread that runs from one that is ready. */
	bool may_be_ready = python && result == REMOTE_STACK_MISSED &&
			    (turn.state == STATE_READY || turn.is_late);

	if (result == REMOTE_STACK_COPIED && (!turn.is_hurried || is_quickly_told(&call))) {
		stack->cause_sought_at = look.time;
		call_reader_explain(all->calls, &call, &cause);
	}
	if (result == REMOTE_STACK_COPIED && !turn.is_for_cause &&
	    (!all->come_with_switches || (turn.state == STATE_BLOCKED && !stack->is_known)))
		result = remote_stack_copy(&look, &all->native_copy);
	stack->is_hopeless = (!python && !turn.is_late) || result == REMOTE_STACK_DENIED;
	if (result != REMOTE_STACK_COPIED && !may_be_ready)
		return result != REMOTE_STACK_DENIED || tell_denial(all, err);
	if (python && !turn.is_for_cause) {
		struct remote_python *remote = find_remote(all, python);
		bool has_registers = may_be_ready && !turn.is_late && stack->at_switch;

		if (!remote)
			return fail_memory(err);
		remote_python_copy(remote, has_registers ? stack->at_switch : &look, 0,
				   call.arguments[0], &all->python_copy);
		look.runtime_frames = cursor_over(all->python_copy.at, all->python_copy.len);
	}
	return keep_look(all, stack, &look,
			 (struct wait_look){
				 .timing = { .period = turn.period,
					     .duration = monotonic_ns() - look.time },
				 .program = turn.is_for_cause ? NO_PROGRAM : program_of(python),
				 .cause = { .lock = cause.lock, .waker.who = cause.waker },
				 .blocked_at = turn.blocked_at }) ||
	       fail_memory(err);
}

/* Without root, a thread that was preempted has no registers, and so only its Python frames. */
static bool unwind_python_alone(struct wait_stacks *all, struct wait_stack *stack,
				const struct capture *look, struct error *err)
{
	struct capture capture = { .time = look->time,
				   .pid = look->pid,
				   .tid = look->tid,
				   .has_stack = true,
				   .user_chain_is_lost = true,
				   .runtime_frames = look->runtime_frames };

	if (!pipeline_unwind(all->pipeline, &capture, &stack->kept.stack, err))
		return false;
	vec_retain(frame, &stack->kept.stack.frames, frame->object != NO_OBJECT);
	return true;
}

static bool complete(struct wait_stacks *all, struct wait_stack *stack, const struct capture *look,
		     struct error *err)
{
	AUTO_FREE struct capture *at_switch = stack->at_switch;

	stack->is_known = true;
	stack->at_switch = NULL;
	if (at_switch) {
		at_switch->runtime_frames = look->runtime_frames;
		return pipeline_unwind(all->pipeline, at_switch, &stack->kept.stack, err);
	}
	return look->has_stack ? pipeline_unwind(all->pipeline, look, &stack->kept.stack, err) :
				 unwind_python_alone(all, stack, look, err);
}

static bool note_hold(struct wait_stacks *all, const struct kept_cause *cause)
{
	return !cause->waker.stack.frames.len ||
	       cause_book_note_hold(&all->pipeline->causes, cause->waker.who.tid,
				    cause->lock.address, kept_stack_record(&cause->waker.stack));
}

bool wait_stack_follow_holder(struct wait_stacks *all, struct wait_stack *stack)
{
	struct kept_cause *cause = &stack->kept.cause;
	const struct kept_stack *blocked =
		cause->waker.who.kind == WAKER_HOLDER ?
			all->find_blocked(all, cause->waker.who.tid, stack->holder_seen) :
			NULL;

	return !blocked || (kept_stack_set(&cause->waker.stack, kept_stack_record(blocked)) &&
			    note_hold(all, cause));
}

/* A holder's stack is kept until the lock changes hands. */
static bool take_cause(struct wait_stacks *all, struct wait_stack *stack,
		       const struct wait_look *look)
{
	struct kept_cause *cause = &stack->kept.cause;
	const struct kept_waker *seen = &look->cause.waker;
	bool is_new = !stack->cause_seen_at;

	stack->cause_seen_at = look->capture->time;
	if (is_new || look->cause.lock.kind == LOCK_MUTEX)
		cause->lock = look->cause.lock;
	if (!is_new && !seen->who.kind)
		return true;
	stack->holder_seen = range_of(look->capture->time, look->timing.duration);
	return ((!is_new && cause->waker.stack.frames.len) ||
		(kept_waker_copy(&cause->waker, seen) && note_hold(all, cause))) &&
	       wait_stack_follow_holder(all, stack);
}

static bool has_other_holder(const struct wait_stack *stack, const struct wait_look *look)
{
	uint32_t before = stack->kept.cause.waker.who.tid, now = look->cause.waker.who.tid;

	return stack->cause_seen_at && before && now && before != now;
}

bool wait_stack_confirm(struct wait_stacks *all, struct wait_stack *stack, enum thread_state state,
			struct range time, struct look_timing *timing, uint64_t *changed_at,
			struct error *err)
{
	for (; stack->looks.len; drop_looks(stack, 1)) {
		struct wait_look *look = stack->looks.at;
		const struct capture *capture = look->capture;

		if (capture->time + look->timing.duration > time.end)
			break;
		stack->is_hopeless = false;
		if (capture->time >= time.start && state == STATE_BLOCKED && capture->user.arch) {
			if (has_other_holder(stack, look)) {
				*changed_at = stack->cause_seen_at +
					      (capture->time - stack->cause_seen_at) / 2;
				break;
			}
			/* The holder's sample may then be from before this wait. */
			if (look->blocked_at < time.start)
				look->cause.waker.stack.frames.len = 0;
			if (!take_cause(all, stack, look))
				return fail_memory(err);
		}
		/* Of a thread that was woken, /proc no longer says whether it waited for the GIL.
		 */
		if (capture->time < time.start || wait_stack_is_complete(stack) ||
		    (state == STATE_BLOCKED &&
		     !(stack->at_switch ? !!capture->user.arch : capture->has_stack)) ||
		    look->program != program_of(find_python_process(all, capture->pid)))
			continue;
		*timing = look->timing;
		if (!complete(all, stack, capture, err))
			return false;
	}
	return true;
}

void wait_stack_leave_kernel(const struct wait_stacks *all, struct wait_stack *stack)
{
	struct object *const *objects = all->pipeline->objects.all.at;

	vec_retain(frame, &stack->kept.stack.frames,
		   frame->object == NO_OBJECT ||
			   objects[frame->object - 1]->record.kind != OBJECT_KERNEL);
	if (stack->at_switch)
		stack->at_switch->in_kernel = false;
}

void wait_stack_reset(struct wait_stack *stack)
{
	free(stack->at_switch);
	stack->at_switch = NULL;
	stack->is_known = stack->is_hopeless = false;
	stack->cause_sought_at = stack->cause_seen_at = 0;
	stack->holder_seen = (struct range){};
	stack->kept.cause.lock.kind = LOCK_UNTOLD;
	stack->kept.cause.waker.who = (struct wait_waker){};
	stack->kept.cause.waker.stack.frames.len = 0;
}

void wait_stack_free(struct wait_stack *stack)
{
	wait_stack_reset(stack);
	drop_looks(stack, stack->looks.len);
	vec_free(&stack->looks);
	kept_wait_free(&stack->kept);
}
