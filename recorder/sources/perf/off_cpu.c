#include "recorder/sources/perf/off_cpu.h"

/* A long interval is written in slices, so that it is in the right file and at the right time. */
#define SLICE_NS NS_PER_SECOND

#define SHARE_NS (100 * NS_PER_MS)
/* Eager looks take a quarter of the time, but so little of a round that the rings do not fill. */
#define LEAST_LOOKING_NS (NS_PER_MS / 2)
#define MOST_LOOKING_NS (4 * NS_PER_MS)
/* The others take an eighth, but for a burst. */
#define LOOKING_PARTS 8
#define LOOKING_BURST_NS (400 * NS_PER_MS)
/* Records that are further behind no longer tell what a thread does, unless it has long been idle.
 */
#define LATE_NS NS_PER_MS
#define IDLE_NS (100 * NS_PER_MS)
/* The holder of a mutex is sought again after this part of the wait so far. */
#define HOLDER_LOOKS 8
/* A thread's own events tell nothing this long after its exit. Those of a whole CPU may. */
#define EXITING_NS (10 * NS_PER_MS)
/* For a while after switches were lost, the scheduler's statistics are read less often, and only
 * long waits have their descriptors named. */
#define BEHIND_NS (10 * NS_PER_SECOND)
#define BEHIND_FACTOR 16

static struct waiter *find_thread(struct off_cpu *off_cpu, uint32_t tid, struct error *err)
{
	struct waiter *thread = map_find_or_make(&off_cpu->threads, tid, 0, sizeof(*thread));

	if (!thread) {
		error_set_memory(err);
	} else if (!thread->state) {
		thread->task.tid = tid;
		thread->state = STATE_RUNNING;
	}
	return thread;
}

static const struct kept_stack *find_blocked(const struct wait_stacks *stacks, uint32_t tid,
					     struct range time)
{
	const struct off_cpu *off_cpu = (const struct off_cpu *)stacks;
	const struct waiter *thread = map_get_pointer(&off_cpu->threads, tid, 0);

	if (!thread || !time.end)
		return NULL;
	if (thread->state == STATE_BLOCKED && thread->seen_at <= time.start &&
	    wait_stack_is_complete(&thread->stack))
		return &thread->stack.kept.stack;
	return thread->last_seen.time.start <= time.start &&
			       time.end <= thread->last_seen.time.end ?
		       &thread->last_seen.stack :
		       NULL;
}

bool off_cpu_init(struct off_cpu *off_cpu, struct pipeline *pipeline,
		  const struct sampling *sampling)
{
	*off_cpu = (struct off_cpu){ .all = { .stacks = { .pipeline = pipeline,
							  .sampling = sampling,
							  .calls = call_reader_new(),
							  .find_blocked = find_blocked } } };
	return off_cpu->all.stacks.calls;
}

void off_cpu_clear(struct off_cpu *off_cpu)
{
	map_each (entry, &off_cpu->threads)
		waiter_free(entry->value.pointer);
	map_free(&off_cpu->threads);
	wait_stacks_clear(&off_cpu->all.stacks);
	waiters_drop_pools(&off_cpu->all);
	waker_finder_clear(&off_cpu->all.wakers);
	off_cpu->has_gap = false;
}

void off_cpu_free(struct off_cpu *off_cpu)
{
	off_cpu_clear(off_cpu);
	call_reader_free(off_cpu->all.stacks.calls);
}

/* Whatever it was doing, it now runs. */
static void forget_wait(struct waiter *thread)
{
	thread->state = STATE_RUNNING;
	thread->wait = (struct present_wait){};
	wait_stack_reset(&thread->stack);
}

bool off_cpu_stack(struct off_cpu *off_cpu, const struct capture *capture, struct error *err)
{
	struct waiter *thread = find_thread(off_cpu, capture->tid, err);

	if (!thread)
		return false;
	if (capture->time < MAX(off_cpu->blind_until, thread->seen_at))
		return true;
	/* If we thought otherwise, the record of its return was lost, and so is that interval. */
	forget_wait(thread);
	return wait_stack_take(&off_cpu->all.stacks, &thread->stack, capture, err);
}

static bool begin_wait(struct off_cpu *off_cpu, const struct capture *who, enum thread_state state,
		       bool could_be_chosen, struct error *err)
{
	struct waiter *thread = find_thread(off_cpu, who->tid, err);

	if (!thread)
		return false;
	thread->task.pid = who->pid;
	if (who->time < off_cpu->blind_until ||
	    (thread->exited_at && who->time >= thread->exited_at))
		return true;
	if (thread->state != STATE_RUNNING || !thread->stack.is_known)
		forget_wait(thread);
	thread->state = state;
	thread->cpu = who->cpu;
	thread->seen_at = who->time;
	thread->first_seen_at = thread->first_seen_at ?: who->time;
	thread->wait.was_passed_over = could_be_chosen && !thread->stack.is_known;
	return pipeline_reach(off_cpu->all.stacks.pipeline, who->time, &thread->since, err);
}

bool off_cpu_leave(struct off_cpu *off_cpu, const struct capture *who, bool is_preempted,
		   struct error *err)
{
	return begin_wait(off_cpu, who, is_preempted ? STATE_READY : STATE_BLOCKED,
			  off_cpu->all.are_thinned, err);
}

/* A thread may be woken between the sample of its switch and the record of that. */
static bool take_waking(struct off_cpu *off_cpu, const struct probe_report *wake, struct error *err)
{
	struct waiter *thread = map_get_pointer(&off_cpu->threads, wake->call.task.tid, 0);
	bool is_of_this_wait = thread && (thread->state == STATE_RUNNING ?
						  thread->stack.is_known :
						  thread->state == STATE_BLOCKED &&
							  wake->call.over.end >= thread->seen_at);

	return !is_of_this_wait || waiter_wake(&off_cpu->all, thread, wake, err);
}

bool off_cpu_take_report(struct off_cpu *off_cpu, const struct probe_report *report,
			 struct error *err)
{
	struct waiter *thread;

	if (report->kind == PROBED_WAKING)
		return take_waking(off_cpu, report, err);
	thread = find_thread(off_cpu, report->call.task.tid, err);
	if (!thread)
		return false;
	thread->place = report->place;
	if (report->kind == PROBED_PLACE)
		return true;
	if (!off_cpu_stack(off_cpu, &report->thread, err))
		return false;
	thread->wait.chance = report->chance;
	return true;
}

bool off_cpu_enter(struct off_cpu *off_cpu, uint32_t tid, uint64_t time, struct error *err)
{
	struct waiter *thread = map_get_pointer(&off_cpu->threads, tid, 0);

	if (!thread || thread->state == STATE_RUNNING || time < off_cpu->blind_until)
		return true;
	if (!waiter_account(&off_cpu->all, thread, time, WAIT_ENDS, err))
		return false;
	if (thread->state == STATE_BLOCKED && wait_stack_is_complete(&thread->stack)) {
		thread->last_seen.time = (struct range){ .start = thread->seen_at, .end = time };
		if (!kept_stack_set(&thread->last_seen.stack,
				    kept_stack_record(&thread->stack.kept.stack)))
			return fail_memory(err);
	}
	forget_wait(thread);
	thread->seen_at = time;
	return true;
}

/* When a whole CPU is watched, a thread's last switch is seen too, and it begins no interval. */
bool off_cpu_follow(struct off_cpu *off_cpu, const struct change *change, struct error *err)
{
	struct waiter *thread = change->kind == CHANGE_EXIT ?
					find_thread(off_cpu, change->tid, err) :
					map_get_pointer(&off_cpu->threads, change->tid, 0);

	if (change->tid == change->pid &&
	    (change->kind == CHANGE_EXIT || change->kind == CHANGE_EXEC))
		call_reader_forget(off_cpu->all.stacks.calls, change->pid);
	if (!thread)
		return change->kind != CHANGE_EXIT;
	if (change->kind == CHANGE_EXIT) {
		thread->exited_at = change->time;
		wait_stacks_forget_thread(&off_cpu->all.stacks,
					  (struct task){ .pid = change->pid, .tid = change->tid });
	} else if (change->time > thread->exited_at) {
		thread->first_seen_at = thread->exited_at ? 0 : thread->first_seen_at;
		thread->exited_at = 0;
	}
	return (change->kind != CHANGE_EXIT && change->kind != CHANGE_EXEC) ||
	       waiter_share_missed(&off_cpu->all, thread, SHARE_ALL, err);
}

static void forget_threads(struct off_cpu *off_cpu, const struct indices *tids)
{
	vec_each (tid, tids) {
		waiter_free(map_get_pointer(&off_cpu->threads, *tid, 0));
		map_remove(&off_cpu->threads, *tid, 0);
	}
}

static bool slice(struct off_cpu *off_cpu, uint64_t time, enum share_extent extent,
		  struct error *err)
{
	AUTO_VEC struct indices idle = {};

	off_cpu->sliced_at = off_cpu->shared_at = time;
	waiters_drop_pools(&off_cpu->all);
	wait_stacks_prune(&off_cpu->all.stacks);
	waker_finder_prune(&off_cpu->all.wakers, time - MIN(time, 2 * SLICE_NS));
	map_each (entry, &off_cpu->threads) {
		struct waiter *thread = entry->value.pointer;
		/* It may yet turn out to be a stop of the tracer's. */
		bool is_young = extent != SHARE_ALL && thread->seen_at + SLICE_NS / 4 > time;

		if ((!is_young &&
		     !waiter_account(&off_cpu->all, thread, time,
				     extent == SHARE_ALL ? WAIT_IS_CUT : WAIT_GOES_ON, err)) ||
		    !waiter_share_missed(&off_cpu->all, thread, extent, err))
			return false;
		if ((thread->exited_at ||
		     (thread->state == STATE_RUNNING && !thread->stack.is_known)) &&
		    MAX(thread->seen_at, thread->exited_at) + SLICE_NS < time &&
		    !off_cpu->has_gap && !thread->missed.kinds.len &&
		    !vec_push(&idle, thread->task.tid))
			return fail_memory(err);
	}
	forget_threads(off_cpu, &idle);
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
		struct waiter *thread = entry->value.pointer;

		if (!waiter_account(&off_cpu->all, thread, time, WAIT_IS_CUT, err))
			return false;
		forget_wait(thread);
		thread->queue = (struct queue_time){};
	}
	return true;
}

bool off_cpu_adopt(struct off_cpu *off_cpu, struct task task, uint64_t time, struct error *err)
{
	char state = task_state(task);

	/* A worker of the kernel's is 'I' when it has nothing to do. */
	return !state || state == 'R' || state == 'I' ||
	       begin_wait(off_cpu,
			  &(struct capture){ .time = time, .pid = task.pid, .tid = task.tid },
			  STATE_BLOCKED, false, err);
}

/* A thread may have blocked unseen, and for long, so it will not do to wait for its next switch. */
static bool resume_after_gap(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	off_cpu->has_gap = false;
	map_each (entry, &off_cpu->threads) {
		const struct waiter *thread = entry->value.pointer;

		if (MAX(thread->seen_at, thread->exited_at) < off_cpu->blind_until &&
		    !off_cpu_adopt(off_cpu, thread->task, time, err))
			return false;
	}
	return true;
}

static bool is_behind(const struct off_cpu *off_cpu, uint64_t time)
{
	return off_cpu->blind_until && time < off_cpu->blind_until + BEHIND_NS;
}

/* Of the waits that the kernel has passed over, only long ones are of use. */
static bool is_worth_a_look(const struct off_cpu *off_cpu, const struct waiter *thread,
			    uint64_t now)
{
	return !thread->stack.is_hopeless && !thread->exited_at &&
	       (!thread->wait.was_passed_over ||
		now - thread->seen_at >= MAX(off_cpu->all.spacing, LONG_WAIT_NS) / 2);
}

/*
 * An eager look is taken also at a thread that was last known to run. Otherwise no wait could be
 * seen that is shorter than it takes for its record to be read.
 */
static bool wants_stack(const struct waiter *thread, bool is_eager, bool is_late, uint64_t now)
{
	const struct wait_stack *stack = &thread->stack;

	if (!is_eager || stack->was_outside_python)
		return thread->state == STATE_BLOCKED && !stack->is_known;
	return !wait_stack_is_complete(stack) || (is_late && now - thread->seen_at < IDLE_NS);
}

static bool wants_cause(const struct waiter *thread, uint64_t now)
{
	const struct wait_stack *stack = &thread->stack;
	const struct kept_cause *cause = &stack->kept.cause;

	if (thread->state != STATE_BLOCKED || thread->wait.woken_at)
		return false;
	return !stack->cause_sought_at ||
	       (wait_may_have_holder(&cause->lock, &cause->waker.who) &&
		now - stack->cause_sought_at > (now - thread->seen_at) / HOLDER_LOOKS);
}

static bool look_around(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	struct wait_stacks *stacks = &off_cpu->all.stacks;
	uint64_t now = monotonic_ns(), began;
	uint64_t budget =
		MIN(MAX((now - off_cpu->looked_at) / 4, LEAST_LOOKING_NS), MOST_LOOKING_NS);
	bool is_late = now - time > LATE_NS && wait_stacks_have_python(stacks), is_swept = true;
	bool is_resting = off_cpu->rested_at > now + LOOKING_BURST_NS;

	map_each (entry, &off_cpu->threads) {
		struct waiter *thread = entry->value.pointer;
		bool is_eager = wait_stacks_is_python(stacks, thread->task.pid) ||
				(is_late && !stacks->come_with_switches);
		bool is_for_stack = wants_stack(thread, is_eager, is_late, now);
		bool is_hurried = is_behind(off_cpu, now) && time < thread->seen_at + IDLE_NS;
		bool is_wanted = (is_for_stack || (!is_hurried && wants_cause(thread, now))) &&
				 is_worth_a_look(off_cpu, thread, now);
		struct wait_turn turn = { .task = thread->task,
					  .state = thread->state,
					  .blocked_at = thread->seen_at,
					  .is_for_cause = !is_for_stack,
					  .is_hurried = is_hurried,
					  .is_late = is_late && is_eager,
					  .period = now - (thread->turn_at	      ?:
								   off_cpu->looked_at ?:
											now) };

		if (is_eager ? thread->turn_at > off_cpu->sweep_began_at : is_resting)
			continue;
		if (is_eager && is_wanted && monotonic_ns() - now > budget) {
			is_swept = false;
			continue;
		}
		thread->turn_at = now;
		if (!is_wanted)
			continue;
		began = clock_ns(CLOCK_THREAD_CPUTIME_ID);
		if (!wait_stack_look(stacks, &thread->stack, turn, err))
			return false;
		if (!is_eager)
			off_cpu->rested_at =
				MAX(off_cpu->rested_at, now) +
				LOOKING_PARTS * (clock_ns(CLOCK_THREAD_CPUTIME_ID) - began);
	}
	if (is_swept)
		off_cpu->sweep_began_at = now;
	off_cpu->looked_at = now;
	return true;
}

/* Every round goes through all threads, and a build ends thousands of them a second. */
static bool is_gone(const struct off_cpu *off_cpu, const struct waiter *thread, uint64_t time)
{
	return thread->exited_at && thread->exited_at + EXITING_NS < time &&
	       thread->state == STATE_RUNNING &&
	       !target_is_wide(&off_cpu->all.stacks.sampling->target);
}

bool off_cpu_tend(struct off_cpu *off_cpu, uint64_t time, struct error *err)
{
	AUTO_VEC struct indices gone = {};
	bool is_shared = time - off_cpu->shared_at >= SHARE_NS;
	size_t kinds = 0,
	       crowd = off_cpu->threads.len * (is_behind(off_cpu, time) ? BEHIND_FACTOR : 1);
	uint64_t recorded;

	if (!pipeline_reach(off_cpu->all.stacks.pipeline, time, &recorded, err))
		return false;
	if (off_cpu->has_gap && time >= off_cpu->blind_until &&
	    !resume_after_gap(off_cpu, time, err))
		return false;
	if (time - off_cpu->sliced_at >= SLICE_NS && off_cpu->sliced_at &&
	    !slice(off_cpu, time, SHARE_OVERDUE, err))
		return false;
	map_each (entry, &off_cpu->threads) {
		struct waiter *thread = entry->value.pointer;

		if (MAX(thread->seen_at, off_cpu->blind_until) + SHARE_NS > time)
			kinds += thread->missed.kinds.len;
		if (!thread->exited_at)
			queue_time_check(&thread->queue, thread->task, crowd, time, recorded);
		if (!waiter_confirm(&off_cpu->all, thread, time, err) ||
		    (is_shared && !waiter_share_missed(&off_cpu->all, thread, SHARE_CLAIMED, err)))
			return false;
		if (is_gone(off_cpu, thread, time) && !vec_push(&gone, thread->task.tid))
			return fail_memory(err);
	}
	forget_threads(off_cpu, &gone);
	off_cpu->all.grain =
		off_cpu->all.missed_until > time + GRAIN_BURST_NS ? GRAIN_NS * kinds : 0;
	if (off_cpu->all.stacks.sampling->call_graph != CALL_GRAPH_NONE &&
	    !look_around(off_cpu, time, err))
		return false;
	if (is_shared)
		off_cpu->shared_at = time;
	off_cpu->sliced_at = off_cpu->sliced_at ?: time;
	return true;
}
