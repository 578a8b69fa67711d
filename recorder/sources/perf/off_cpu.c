#include "recorder/sources/perf/off_cpu.h"

#include "recorder/sources/perf/remote_stack.h"

/* A long interval is written in slices, so that it is in the right file and at the right time. */
#define SLICE_NS NS_PER_SECOND

#define QUEUE_CHECK_NS (20 * NS_PER_MS)

/*
 * No record says when a blocked thread was woken, and newer kernels do not give it the tracepoint.
 * But the scheduler adds up its time in run queues. What preemptions do not explain of that came
 * after wake-ups, and is taken in equal parts from the next intervals that it is blocked for.
 */
struct queue_time {
	uint64_t checked_at, checked_at_recorded;
	uint64_t total; /* the scheduler's, then */
	int64_t owed;
	uint64_t wake_ups, share;
};

struct off_cpu_thread {
	uint32_t pid, tid, cpu;
	enum thread_state state;
	uint64_t since;	  /* on the pipeline's clock of recorded time */
	uint64_t seen_at; /* its last switch */
	uint64_t exited_at;
	struct kept_stack stack;
	bool has_stack;
	/* For a stack that was read from /proc: when, and how long we had not looked before. */
	uint64_t polled_at, blind_ns;
	bool was_polled;
	/*
	 * Intervals that were too short to be read from /proc. They go to the next one that was
	 * seen and could as well have been missed, which stands for them as a sample does.
	 */
	uint64_t unseen_ns;
	struct queue_time queue;
};

static struct off_cpu_thread *find_thread(struct off_cpu *off_cpu, uint32_t tid, struct error *err)
{
	struct off_cpu_thread *thread = map_get_pointer(&off_cpu->threads, tid, 0);

	if (thread)
		return thread;
	thread = calloc(1, sizeof(*thread));
	if (thread && map_put_pointer(&off_cpu->threads, tid, 0, thread)) {
		thread->tid = tid;
		thread->state = STATE_RUNNING;
		return thread;
	}
	free(thread);
	error_set_memory(err);
	return NULL;
}

static void free_thread(struct off_cpu_thread *thread)
{
	vec_free(&thread->stack.frames);
	free(thread);
}

void off_cpu_clear(struct off_cpu *off_cpu)
{
	map_each (entry, &off_cpu->threads)
		free_thread(entry->value.pointer);
	map_free(&off_cpu->threads);
	buffer_free(&off_cpu->copy);
	off_cpu->has_gap = false;
}

static bool write_interval(struct off_cpu *off_cpu, const struct off_cpu_thread *thread,
			   enum thread_state state, const struct kept_stack *stack, uint64_t time,
			   uint64_t length, struct error *err)
{
	static const struct kept_stack none = { .end = STACK_NOT_TAKEN };
	struct capture who = { .time = time,
			       .weight = length,
			       .cpu = thread->cpu,
			       .pid = thread->pid,
			       .tid = thread->tid };

	capture_set_waiting(&who, off_cpu->sampling, state);
	return !length || pipeline_interval(off_cpu->pipeline, &who, stack ?: &none, err);
}

/* Accounts for its time up to now, and leaves it in the state that it has. */
static bool account(struct off_cpu *off_cpu, struct off_cpu_thread *thread, uint64_t time,
		    bool is_end, struct error *err)
{
	const struct kept_stack *stack = thread->has_stack ? &thread->stack : NULL;
	struct queue_time *queue = &thread->queue;
	uint64_t now, length, queued = 0;

	if (!pipeline_reach(off_cpu->pipeline, time, &now, err))
		return false;
	length = now - MIN(now, thread->since);
	thread->since = now;
	if (thread->state == STATE_RUNNING)
		return true;
	if (thread->state == STATE_READY) {
		queued = length;
	} else if (is_end) {
		queued = MIN(MIN(length, queue->share), (uint64_t)MAX(queue->owed, 0));
		queue->wake_ups++;
	}
	queue->owed -= (int64_t)queued;
	length -= queued;
	if (!stack) {
		thread->unseen_ns += length;
		length = 0;
	} else if (length + queued < thread->blind_ns) {
		length += thread->unseen_ns;
		thread->unseen_ns = 0;
	}
	return write_interval(off_cpu, thread, STATE_BLOCKED, stack, time - queued, length, err) &&
	       write_interval(off_cpu, thread, STATE_READY, stack, time, queued, err);
}

static bool end_interval(struct off_cpu *off_cpu, struct off_cpu_thread *thread,
			 enum thread_state next, uint64_t time, struct error *err)
{
	/* It woke while its stack was being copied. */
	if (time < thread->polled_at)
		thread->has_stack = false;
	if (!account(off_cpu, thread, time, true, err))
		return false;
	thread->state = next;
	thread->seen_at = time;
	thread->has_stack &= next != STATE_RUNNING;
	thread->polled_at = thread->blind_ns = 0;
	thread->was_polled = false;
	return true;
}

bool off_cpu_stack(struct off_cpu *off_cpu, const struct capture *capture, struct error *err)
{
	struct off_cpu_thread *thread = find_thread(off_cpu, capture->tid, err);

	if (!thread)
		return false;
	if (capture->time < off_cpu->blind_until)
		return true;
	/* If we thought otherwise, the record of its return was lost, and so is that interval. */
	thread->state = STATE_RUNNING;
	thread->has_stack = true;
	return pipeline_unwind(off_cpu->pipeline, capture, &thread->stack, err);
}

bool off_cpu_leave(struct off_cpu *off_cpu, const struct capture *who, bool is_preempted,
		   struct error *err)
{
	struct off_cpu_thread *thread = find_thread(off_cpu, who->tid, err);

	if (!thread)
		return false;
	thread->pid = who->pid;
	if (who->time < off_cpu->blind_until ||
	    (thread->exited_at && who->time >= thread->exited_at))
		return true;
	thread->has_stack &= thread->state == STATE_RUNNING;
	thread->state = STATE_RUNNING;
	thread->cpu = who->cpu;
	return end_interval(off_cpu, thread, is_preempted ? STATE_READY : STATE_BLOCKED, who->time,
			    err);
}

bool off_cpu_enter(struct off_cpu *off_cpu, uint32_t tid, uint64_t time, struct error *err)
{
	struct off_cpu_thread *thread = map_get_pointer(&off_cpu->threads, tid, 0);

	return !thread || thread->state == STATE_RUNNING || time < off_cpu->blind_until ||
	       end_interval(off_cpu, thread, STATE_RUNNING, time, err);
}

/* When a whole CPU is watched, a thread's last switch is seen too, and it begins no interval. */
bool off_cpu_follow(struct off_cpu *off_cpu, const struct change *change, struct error *err)
{
	struct off_cpu_thread *thread = change->kind == CHANGE_EXIT ?
						find_thread(off_cpu, change->tid, err) :
						map_get_pointer(&off_cpu->threads, change->tid, 0);

	if (thread && change->kind == CHANGE_EXIT)
		thread->exited_at = thread->seen_at = change->time;
	else if (thread && change->time > thread->exited_at)
		thread->exited_at = 0;
	return thread || change->kind != CHANGE_EXIT;
}

static bool poll_stack(struct off_cpu *off_cpu, struct off_cpu_thread *thread, uint64_t time,
		       struct error *err)
{
	struct capture capture = { .time = time, .pid = thread->pid, .tid = thread->tid };
	enum remote_stack_result result = remote_stack_copy(&capture, &off_cpu->copy);

	thread->was_polled = true;
	if (result == REMOTE_STACK_DENIED && !off_cpu->was_denied) {
		off_cpu->was_denied = true;
		return pipeline_caveat(off_cpu->pipeline, OFF_CPU_EVENT,
				       "the stacks of some blocked threads could not be read "
				       "(kernel.yama.ptrace_scope may forbid it); record as root",
				       err);
	}
	if (result != REMOTE_STACK_COPIED)
		return true;
	thread->has_stack = true;
	thread->polled_at = monotonic_ns();
	thread->blind_ns = time - (off_cpu->polled_at ?: time);
	return pipeline_unwind(off_cpu->pipeline, &capture, &thread->stack, err);
}

static void check_queue(struct off_cpu_thread *thread, uint64_t time, uint64_t recorded)
{
	struct queue_time *queue = &thread->queue;
	AUTO(buffer_free) struct buffer text = {};
	const char *second;
	uint64_t total;

	if (!queue->wake_ups || time - queue->checked_at < QUEUE_CHECK_NS ||
	    !read_file(path_printf("/proc/%u/task/%u/schedstat", thread->pid, thread->tid).text,
		       &text) ||
	    !(second = strchr(buffer_text(&text), ' ')))
		return;
	total = strtoull(second, NULL, 10);
	/* The total has a past, and goes on while triggers have the recording off. */
	if (queue->checked_at && total >= queue->total &&
	    time - queue->checked_at == recorded - queue->checked_at_recorded)
		queue->owed += (int64_t)(total - queue->total);
	else
		queue->owed = 0;
	*queue = (struct queue_time){ .checked_at = time,
				      .checked_at_recorded = recorded,
				      .total = total,
				      .owed = queue->owed,
				      .share = 2 * MAX(queue->owed, 0) / queue->wake_ups };
}

bool off_cpu_settle(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	AUTO_VEC struct indices idle = {};

	off_cpu->sliced_at = time;
	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;

		if (!account(off_cpu, thread, time, false, err) ||
		    !write_interval(off_cpu, thread, STATE_BLOCKED, NULL, time, thread->unseen_ns,
				    err))
			return false;
		thread->unseen_ns = thread->blind_ns = 0;
		if ((thread->exited_at || (thread->state == STATE_RUNNING && !thread->has_stack)) &&
		    thread->seen_at + SLICE_NS < time && !off_cpu->has_gap &&
		    !vec_push(&idle, thread->tid))
			return fail_memory(err);
	}
	vec_each (tid, &idle) {
		free_thread(map_get_pointer(&off_cpu->threads, *tid, 0));
		map_remove(&off_cpu->threads, *tid, 0);
	}
	return true;
}

bool off_cpu_note_gap(struct off_cpu *off_cpu, uint64_t time, uint64_t until, struct error *err)
{
	bool was_blind = time < off_cpu->blind_until;

	off_cpu->blind_until = MAX(off_cpu->blind_until, until);
	off_cpu->has_gap = true;
	if (was_blind)
		return true;
	if (!off_cpu_settle(off_cpu, time, err))
		return false;
	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;

		thread->state = STATE_RUNNING;
		thread->has_stack = false;
		thread->queue = (struct queue_time){};
	}
	return true;
}

bool off_cpu_adopt(struct off_cpu *off_cpu, struct task task, uint64_t time, struct error *err)
{
	char state = task_state(task);

	/* A worker of the kernel's is 'I' when it has nothing to do. */
	return !state || state == 'R' || state == 'I' ||
	       off_cpu_leave(off_cpu,
			     &(struct capture){ .time = time, .pid = task.pid, .tid = task.tid },
			     false, err);
}

/* A thread may have blocked unseen, and for long, so it will not do to wait for its next switch. */
static bool resume_after_gap(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	off_cpu->has_gap = false;
	map_each (entry, &off_cpu->threads) {
		const struct off_cpu_thread *thread = entry->value.pointer;

		if (thread->seen_at < off_cpu->blind_until &&
		    !off_cpu_adopt(off_cpu, (struct task){ .pid = thread->pid, .tid = thread->tid },
				   time, err))
			return false;
	}
	return true;
}

bool off_cpu_tend(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	uint64_t recorded;

	if (!pipeline_reach(off_cpu->pipeline, time, &recorded, err))
		return false;
	if (off_cpu->has_gap && time >= off_cpu->blind_until &&
	    !resume_after_gap(off_cpu, time, err))
		return false;
	if (time - off_cpu->sliced_at >= SLICE_NS && off_cpu->polled_at &&
	    !off_cpu_settle(off_cpu, time, err))
		return false;
	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;

		check_queue(thread, time, recorded);
		if (off_cpu->sampling->call_graph != CALL_GRAPH_NONE &&
		    thread->state == STATE_BLOCKED && !thread->has_stack && !thread->was_polled &&
		    !poll_stack(off_cpu, thread, time, err))
			return false;
	}
	off_cpu->sliced_at = off_cpu->sliced_at ?: time;
	off_cpu->polled_at = time;
	return true;
}
