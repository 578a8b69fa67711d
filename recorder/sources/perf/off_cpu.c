#include "recorder/sources/perf/off_cpu.h"

#include "recorder/sources/perf/missed_waits.h"

/* A long interval is written in slices, so that it is in the right file and at the right time. */
#define SLICE_NS NS_PER_SECOND

#define QUEUE_CHECK_NS (20 * NS_PER_MS)
/* Each check reads a file, so among many threads they are further apart. */
#define QUEUE_CHECK_NS_PER_THREAD (NS_PER_MS / 4)
#define SHARE_NS (100 * NS_PER_MS)
/* Eager looks take a quarter of the time, but so little of a round that the rings do not fill. */
#define LEAST_LOOKING_NS (NS_PER_MS / 2)
#define MOST_LOOKING_NS (4 * NS_PER_MS)
/* Records that are further behind no longer tell what a thread does, unless it has long been idle.
 */
#define LATE_NS NS_PER_MS
#define IDLE_NS (100 * NS_PER_MS)
/* A thread that the tracer lets go has a CPU within this, unless others want that too. */
#define RESUMING_NS (NS_PER_MS / 5)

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
	struct wait_stack stack;
	uint64_t turn_at; /* when it could last be looked at */
	uint64_t kind;	  /* of this wait, before it was seen */
	struct look_timing seen_by;
	struct missed_waits missed;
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
	wait_stack_free(&thread->stack);
	missed_waits_free(&thread->missed);
	free(thread);
}

void off_cpu_clear(struct off_cpu *off_cpu)
{
	map_each (entry, &off_cpu->threads)
		free_thread(entry->value.pointer);
	map_free(&off_cpu->threads);
	wait_stacks_clear(&off_cpu->stacks);
	off_cpu->has_gap = false;
}

static bool write_interval(struct off_cpu *off_cpu, const struct off_cpu_thread *thread,
			   enum thread_state state, const struct kept_stack *stack, uint64_t time,
			   uint64_t length, struct error *err)
{
	struct capture who = { .time = time,
			       .weight = length,
			       .cpu = thread->cpu,
			       .pid = thread->pid,
			       .tid = thread->tid };

	capture_set_waiting(&who, off_cpu->stacks.sampling, state);
	return !length || pipeline_interval(off_cpu->stacks.pipeline, &who, stack, err);
}

/* Writes a thread's waits one before the other, back from a time. */
struct thread_writer {
	struct wait_writer writer;
	struct off_cpu *off_cpu;
	const struct off_cpu_thread *thread;
	uint64_t time;
};

static bool write_wait(struct wait_writer *writer, const struct kept_stack *stack,
		       struct wait_lengths lengths, struct error *err)
{
	struct thread_writer *to = (struct thread_writer *)writer;
	uint64_t end = to->time, woken = end - MIN(end, lengths.queued);

	to->time = woken - MIN(woken, lengths.blocked);
	return write_interval(to->off_cpu, to->thread, STATE_BLOCKED, stack, woken, lengths.blocked,
			      err) &&
	       write_interval(to->off_cpu, to->thread, STATE_READY, stack, end, lengths.queued,
			      err);
}

static struct thread_writer writer_for(struct off_cpu *off_cpu, const struct off_cpu_thread *thread,
				       uint64_t time)
{
	return (struct thread_writer){
		.writer.write = write_wait, .off_cpu = off_cpu, .thread = thread, .time = time
	};
}

static bool share_missed(struct off_cpu *off_cpu, struct off_cpu_thread *thread, uint64_t time,
			 enum share_extent extent, struct error *err)
{
	struct thread_writer to = writer_for(off_cpu, thread, time);

	return missed_waits_share(&thread->missed, extent, &to.writer, err);
}

static const struct kept_stack *known_stack(const struct off_cpu_thread *thread)
{
	return thread->stack.is_known ? &thread->stack.kept : NULL;
}

/* It has not run from its last switch up to that time. */
static bool confirm_look(struct off_cpu *off_cpu, struct off_cpu_thread *thread, uint64_t time,
			 struct error *err)
{
	if (thread->stack.looks.len && !wait_stack_is_complete(&thread->stack))
		thread->kind = missed_waits_kind(thread->state, known_stack(thread));
	return wait_stack_confirm(&off_cpu->stacks, &thread->stack, thread->state,
				  (struct range){ .start = thread->seen_at, .end = time },
				  &thread->seen_by, err);
}

static bool take_wait(struct off_cpu *off_cpu, struct off_cpu_thread *thread, uint64_t time,
		      struct wait_lengths lengths, struct error *err)
{
	static const struct kept_stack none = { .end = STACK_NOT_TAKEN };
	struct thread_writer to = writer_for(off_cpu, thread, time);
	const struct kept_stack *stack = known_stack(thread);
	uint64_t claim = missed_waits_due(lengths.blocked + lengths.queued, thread->seen_by.period,
					  thread->seen_by.duration);

	if (!stack && thread->state == STATE_READY &&
	    !wait_stacks_is_python(&off_cpu->stacks, thread->pid))
		return write_wait(&to.writer, &none, lengths, err);
	if (!wait_stack_is_complete(&thread->stack))
		return missed_waits_add(&thread->missed, missed_waits_kind(thread->state, stack),
					stack, lengths) ||
		       fail_memory(err);
	if (claim && !missed_waits_claim(&thread->missed, thread->kind, stack, claim))
		return fail_memory(err);
	return write_wait(&to.writer, stack, lengths, err);
}

/* When the tracer last held it, if that was in this wait; else 0. */
static uint64_t held_at(const struct off_cpu *off_cpu, const struct off_cpu_thread *thread)
{
	const struct thread *task =
		map_get_pointer(&off_cpu->stacks.pipeline->tasks.threads, thread->tid, 0);

	return task && task->held_at >= thread->seen_at ? task->held_at : 0;
}

/* Accounts for its time up to now, and leaves it in the state that it has. */
static bool account(struct off_cpu *off_cpu, struct off_cpu_thread *thread, uint64_t time,
		    bool is_end, struct error *err)
{
	struct queue_time *queue = &thread->queue;
	uint64_t now, length, held, queued = 0;

	if (!pipeline_reach(off_cpu->stacks.pipeline, time, &now, err))
		return false;
	length = now - MIN(now, thread->since);
	thread->since = now;
	if (thread->state == STATE_RUNNING)
		return true;
	if (!confirm_look(off_cpu, thread, time, err))
		return false;
	held = held_at(off_cpu, thread);
	if (held) {
		if (thread->state == STATE_BLOCKED)
			length = MIN(length, time - MIN(time, held));
		thread->state = STATE_READY;
		wait_stack_leave_kernel(&off_cpu->stacks, &thread->stack);
	}
	if (thread->state == STATE_READY) {
		queued = length;
	} else if (is_end) {
		queued = MIN(MIN(length, queue->share), (uint64_t)MAX(queue->owed, 0));
		queue->wake_ups++;
	}
	queue->owed -= (int64_t)queued;
	if (held && length < RESUMING_NS)
		length = queued = 0;
	if (!is_end)
		thread->seen_by.period = 0;
	/* Nothing is left for later when the thread will then have lost its name. */
	return (!length ||
		take_wait(off_cpu, thread, time,
			  (struct wait_lengths){ .blocked = length - queued, .queued = queued },
			  err)) &&
	       (!thread->exited_at || share_missed(off_cpu, thread, time, SHARE_ALL, err));
}

static bool end_interval(struct off_cpu *off_cpu, struct off_cpu_thread *thread,
			 enum thread_state next, uint64_t time, struct error *err)
{
	if (!account(off_cpu, thread, time, true, err))
		return false;
	thread->state = next;
	thread->seen_at = time;
	thread->seen_by.period = 0;
	if (next == STATE_RUNNING)
		wait_stack_reset(&thread->stack);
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
	return wait_stack_take(&off_cpu->stacks, &thread->stack, capture, err);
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
	if (thread->state != STATE_RUNNING || !thread->stack.is_known)
		wait_stack_reset(&thread->stack);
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

	if (!thread)
		return change->kind != CHANGE_EXIT;
	if (change->kind == CHANGE_EXIT) {
		thread->exited_at = change->time;
		wait_stacks_forget_thread(&off_cpu->stacks,
					  (struct task){ .pid = change->pid, .tid = change->tid });
	} else if (change->time > thread->exited_at) {
		thread->exited_at = 0;
	}
	return (change->kind != CHANGE_EXIT && change->kind != CHANGE_EXEC) ||
	       share_missed(off_cpu, thread, thread->seen_at, SHARE_ALL, err);
}

static void check_queue(struct off_cpu_thread *thread, uint64_t period, uint64_t time,
			uint64_t recorded)
{
	struct queue_time *queue = &thread->queue;
	AUTO(buffer_free) struct buffer text = {};
	const char *second;
	uint64_t total;

	if (!queue->wake_ups || thread->exited_at || time - queue->checked_at < period ||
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

static bool slice(struct off_cpu *off_cpu, uint64_t time, enum share_extent extent,
		  struct error *err)
{
	AUTO_VEC struct indices idle = {};

	off_cpu->sliced_at = off_cpu->shared_at = time;
	wait_stacks_prune(&off_cpu->stacks);
	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;
		/* It may yet turn out to be a stop of the tracer's. */
		bool is_young = extent != SHARE_ALL && thread->seen_at + SLICE_NS / 4 > time;

		if ((!is_young && !account(off_cpu, thread, time, false, err)) ||
		    !share_missed(off_cpu, thread, time, extent, err))
			return false;
		if ((thread->exited_at ||
		     (thread->state == STATE_RUNNING && !thread->stack.is_known)) &&
		    MAX(thread->seen_at, thread->exited_at) + SLICE_NS < time &&
		    !off_cpu->has_gap && !thread->missed.kinds.len && !vec_push(&idle, thread->tid))
			return fail_memory(err);
	}
	vec_each (tid, &idle) {
		free_thread(map_get_pointer(&off_cpu->threads, *tid, 0));
		map_remove(&off_cpu->threads, *tid, 0);
	}
	return true;
}

bool off_cpu_settle(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	return slice(off_cpu, time, SHARE_ALL, err);
}

bool off_cpu_note_gap(struct off_cpu *off_cpu, uint64_t time, uint64_t until, struct error *err)
{
	bool was_blind = time < off_cpu->blind_until;

	off_cpu->blind_until = MAX(off_cpu->blind_until, until);
	off_cpu->has_gap = true;
	if (was_blind)
		return true;
	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;

		if (!account(off_cpu, thread, time, false, err))
			return false;
		thread->state = STATE_RUNNING;
		wait_stack_reset(&thread->stack);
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

		if (MAX(thread->seen_at, thread->exited_at) < off_cpu->blind_until &&
		    !off_cpu_adopt(off_cpu, (struct task){ .pid = thread->pid, .tid = thread->tid },
				   time, err))
			return false;
	}
	return true;
}

/*
 * An eager look is taken also at a thread that was last known to run. Otherwise no wait could be
 * seen that is shorter than it takes for its record to be read.
 */
static bool wants_look(const struct off_cpu_thread *thread, bool is_eager, bool is_late,
		       uint64_t now)
{
	const struct wait_stack *stack = &thread->stack;

	if (stack->is_hopeless || thread->exited_at)
		return false;
	if (!is_eager || stack->was_outside_python)
		return thread->state == STATE_BLOCKED && !stack->is_known;
	return !wait_stack_is_complete(stack) || (is_late && now - thread->seen_at < IDLE_NS);
}

static bool look_around(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	struct wait_stacks *stacks = &off_cpu->stacks;
	uint64_t now = monotonic_ns();
	uint64_t budget =
		MIN(MAX((now - off_cpu->looked_at) / 4, LEAST_LOOKING_NS), MOST_LOOKING_NS);
	bool is_late = now - time > LATE_NS && wait_stacks_have_python(stacks), is_swept = true;

	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;
		bool is_eager = wait_stacks_is_python(stacks, thread->pid) ||
				(is_late && !stacks->come_with_switches);
		bool is_wanted = wants_look(thread, is_eager, is_late, now);
		struct wait_turn turn = { .task = { .pid = thread->pid, .tid = thread->tid },
					  .state = thread->state,
					  .is_late = is_late && is_eager,
					  .period = now - (thread->turn_at	      ?:
								   off_cpu->looked_at ?:
											now) };

		if (is_eager && thread->turn_at > off_cpu->sweep_began_at)
			continue;
		if (is_eager && is_wanted && monotonic_ns() - now > budget) {
			is_swept = false;
			continue;
		}
		thread->turn_at = now;
		if (is_wanted && !wait_stack_look(stacks, &thread->stack, turn, err))
			return false;
	}
	if (is_swept)
		off_cpu->sweep_began_at = now;
	off_cpu->looked_at = now;
	return true;
}

bool off_cpu_tend(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	bool is_shared = time - off_cpu->shared_at >= SHARE_NS;
	uint64_t queue_period =
		MAX(QUEUE_CHECK_NS, off_cpu->threads.len * QUEUE_CHECK_NS_PER_THREAD);
	uint64_t recorded;

	if (!pipeline_reach(off_cpu->stacks.pipeline, time, &recorded, err))
		return false;
	if (off_cpu->has_gap && time >= off_cpu->blind_until &&
	    !resume_after_gap(off_cpu, time, err))
		return false;
	if (time - off_cpu->sliced_at >= SLICE_NS && off_cpu->sliced_at &&
	    !slice(off_cpu, time, SHARE_OVERDUE, err))
		return false;
	map_each (entry, &off_cpu->threads) {
		struct off_cpu_thread *thread = entry->value.pointer;

		check_queue(thread, queue_period, time, recorded);
		if ((thread->state != STATE_RUNNING && !confirm_look(off_cpu, thread, time, err)) ||
		    (is_shared && !share_missed(off_cpu, thread, time, SHARE_CLAIMED, err)))
			return false;
	}
	if (off_cpu->stacks.sampling->call_graph != CALL_GRAPH_NONE &&
	    !look_around(off_cpu, time, err))
		return false;
	if (is_shared)
		off_cpu->shared_at = time;
	off_cpu->sliced_at = off_cpu->sliced_at ?: time;
	return true;
}
