#include "recorder/sources/perf/waits.h"

#include "recorder/sources/perf/peek.h"

/* A long stretch is written in slices, so that it is in the right file and at the right time. */
#define SLICE_NS NS_PER_SECOND

#define QUEUE_CHECK_NS (20 * NS_PER_MS)

/*
 * No record says when a blocked thread was woken, and newer kernels do not give it the tracepoint.
 * But the scheduler adds up its time in run queues. What preemptions do not explain of that came
 * after wake-ups, and is taken in equal parts from the next stretches that it is blocked for.
 */
struct queue_time {
	uint64_t checked_at, checked_at_recorded;
	uint64_t total; /* the scheduler's, then */
	int64_t owed;
	uint64_t wake_ups, share;
};

enum wait_state {
	RUNNING,
	BLOCKED,
	READY,
};

struct waiter {
	uint32_t pid, tid, cpu;
	enum wait_state state;
	uint64_t since;	  /* on the pipeline's clock of recorded time */
	uint64_t seen_at; /* its last switch */
	uint64_t exited_at;
	struct kept_stack stack;
	bool has_stack;
	/* For a stack that was peeked at: when, and how long we had not looked before. */
	uint64_t peeked_at, blind_ns;
	bool was_peeked_at;
	/*
	 * Stretches that were too short to be peeked at. They go to the next one that was seen and
	 * could as well have been missed, which stands for them as a sample does.
	 */
	uint64_t unseen_ns;
	struct queue_time queue;
};

static struct waiter *find_waiter(struct waits *waits, uint32_t tid, struct error *err)
{
	struct waiter *waiter = map_get_pointer(&waits->threads, tid, 0);

	if (waiter)
		return waiter;
	waiter = calloc(1, sizeof(*waiter));
	if (waiter && map_put_pointer(&waits->threads, tid, 0, waiter)) {
		waiter->tid = tid;
		return waiter;
	}
	free(waiter);
	error_set(err, "out of memory");
	return NULL;
}

static void free_waiter(struct waiter *waiter)
{
	vec_free(&waiter->stack.frames);
	free(waiter);
}

void waits_clear(struct waits *waits)
{
	map_each (entry, &waits->threads)
		free_waiter(entry->value.pointer);
	map_free(&waits->threads);
	buffer_free(&waits->copy);
	waits->has_lost_sight = false;
}

static bool write_stretch(struct waits *waits, const struct waiter *waiter, enum wait_state state,
			  const struct kept_stack *stack, uint64_t time, uint64_t length,
			  struct error *err)
{
	static const struct kept_stack none = { .end = STACK_NOT_TAKEN };
	struct capture who = { .time = time,
			       .weight = length,
			       .event = waits->first_event + (state == READY),
			       .cpu = waiter->cpu,
			       .pid = waiter->pid,
			       .tid = waiter->tid };

	return !length || pipeline_interval(waits->pipeline, &who, stack ?: &none, err);
}

/* Accounts for its time up to now, and leaves it in the state that it has. */
static bool account(struct waits *waits, struct waiter *waiter, uint64_t time, bool is_end,
		    struct error *err)
{
	const struct kept_stack *stack = waiter->has_stack ? &waiter->stack : NULL;
	struct queue_time *queue = &waiter->queue;
	uint64_t now, length, queued = 0;

	if (!pipeline_reach(waits->pipeline, time, &now, err))
		return false;
	length = now - MIN(now, waiter->since);
	waiter->since = now;
	if (waiter->state == RUNNING)
		return true;
	if (waiter->state == READY) {
		queued = length;
	} else if (is_end) {
		queued = MIN(MIN(length, queue->share), (uint64_t)MAX(queue->owed, 0));
		queue->wake_ups++;
	}
	queue->owed -= (int64_t)queued;
	length -= queued;
	if (!stack) {
		waiter->unseen_ns += length;
		length = 0;
	} else if (length + queued < waiter->blind_ns) {
		length += waiter->unseen_ns;
		waiter->unseen_ns = 0;
	}
	return write_stretch(waits, waiter, BLOCKED, stack, time - queued, length, err) &&
	       write_stretch(waits, waiter, READY, stack, time, queued, err);
}

static bool end_stretch(struct waits *waits, struct waiter *waiter, enum wait_state next,
			uint64_t time, struct error *err)
{
	/* It woke while its stack was being copied. */
	if (time < waiter->peeked_at)
		waiter->has_stack = false;
	if (!account(waits, waiter, time, true, err))
		return false;
	waiter->state = next;
	waiter->seen_at = time;
	waiter->has_stack &= next != RUNNING;
	waiter->peeked_at = waiter->blind_ns = 0;
	waiter->was_peeked_at = false;
	return true;
}

bool waits_stack(struct waits *waits, const struct capture *capture, struct error *err)
{
	struct waiter *waiter = find_waiter(waits, capture->tid, err);

	if (!waiter)
		return false;
	if (capture->time < waits->blind_until)
		return true;
	/* If we thought otherwise, the record of its return was lost, and so is that stretch. */
	waiter->state = RUNNING;
	waiter->has_stack = true;
	return pipeline_unwind(waits->pipeline, capture, &waiter->stack, err);
}

bool waits_leave(struct waits *waits, const struct capture *who, bool is_preempted,
		 struct error *err)
{
	struct waiter *waiter = find_waiter(waits, who->tid, err);

	if (!waiter)
		return false;
	waiter->pid = who->pid;
	if (who->time < waits->blind_until || (waiter->exited_at && who->time >= waiter->exited_at))
		return true;
	waiter->has_stack &= waiter->state == RUNNING;
	waiter->state = RUNNING;
	waiter->cpu = who->cpu;
	return end_stretch(waits, waiter, is_preempted ? READY : BLOCKED, who->time, err);
}

bool waits_enter(struct waits *waits, uint32_t tid, uint64_t time, struct error *err)
{
	struct waiter *waiter = map_get_pointer(&waits->threads, tid, 0);

	return !waiter || waiter->state == RUNNING || time < waits->blind_until ||
	       end_stretch(waits, waiter, RUNNING, time, err);
}

/* When a whole CPU is watched, a thread's last switch is seen too, and it begins no stretch. */
bool waits_follow(struct waits *waits, const struct change *change, struct error *err)
{
	struct waiter *waiter = change->kind == CHANGE_EXIT ?
					find_waiter(waits, change->tid, err) :
					map_get_pointer(&waits->threads, change->tid, 0);

	if (waiter && change->kind == CHANGE_EXIT)
		waiter->exited_at = waiter->seen_at = change->time;
	else if (waiter && change->time > waiter->exited_at)
		waiter->exited_at = 0;
	return waiter || change->kind != CHANGE_EXIT;
}

static bool peek(struct waits *waits, struct waiter *waiter, uint64_t time, struct error *err)
{
	struct capture capture = { .time = time, .pid = waiter->pid, .tid = waiter->tid };
	enum peek_result result = peek_blocked(&capture, &waits->copy);

	waiter->was_peeked_at = true;
	if (result == PEEK_DENIED && !waits->was_denied) {
		waits->was_denied = true;
		return pipeline_caveat(waits->pipeline, OFF_CPU_EVENT,
				       "the stacks of some blocked threads could not be read "
				       "(kernel.yama.ptrace_scope may forbid it); record as root",
				       err);
	}
	if (result != PEEKED)
		return true;
	waiter->has_stack = true;
	waiter->peeked_at = monotonic_ns();
	waiter->blind_ns = time - (waits->peeked_at ?: time);
	return pipeline_unwind(waits->pipeline, &capture, &waiter->stack, err);
}

static void check_queue(struct waiter *waiter, uint64_t time, uint64_t recorded)
{
	struct queue_time *queue = &waiter->queue;
	AUTO(buffer_free) struct buffer text = {};
	const char *second;
	uint64_t total;

	if (!queue->wake_ups || time - queue->checked_at < QUEUE_CHECK_NS ||
	    !read_file(path_printf("/proc/%u/task/%u/schedstat", waiter->pid, waiter->tid).text,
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

bool waits_settle(struct waits *waits, uint64_t time, struct error *err)
{
	AUTO(indices_free) struct indices idle = {};

	waits->sliced_at = time;
	map_each (entry, &waits->threads) {
		struct waiter *waiter = entry->value.pointer;

		if (!account(waits, waiter, time, false, err) ||
		    !write_stretch(waits, waiter, BLOCKED, NULL, time, waiter->unseen_ns, err))
			return false;
		waiter->unseen_ns = waiter->blind_ns = 0;
		if ((waiter->exited_at || (waiter->state == RUNNING && !waiter->has_stack)) &&
		    waiter->seen_at + SLICE_NS < time && !waits->has_lost_sight &&
		    !vec_push(&idle, waiter->tid))
			return fail_memory(err);
	}
	vec_each (tid, &idle) {
		free_waiter(map_get_pointer(&waits->threads, *tid, 0));
		map_remove(&waits->threads, *tid, 0);
	}
	return true;
}

bool waits_lose_sight(struct waits *waits, uint64_t time, uint64_t until, struct error *err)
{
	bool was_blind = time < waits->blind_until;

	waits->blind_until = MAX(waits->blind_until, until);
	waits->has_lost_sight = true;
	if (was_blind)
		return true;
	if (!waits_settle(waits, time, err))
		return false;
	map_each (entry, &waits->threads) {
		struct waiter *waiter = entry->value.pointer;

		waiter->state = RUNNING;
		waiter->has_stack = false;
		waiter->queue = (struct queue_time){};
	}
	return true;
}

bool waits_adopt(struct waits *waits, struct task task, uint64_t time, struct error *err)
{
	char state = task_state(task);

	/* A worker of the kernel's is 'I' when it has nothing to do. */
	return !state || state == 'R' || state == 'I' ||
	       waits_leave(waits,
			   &(struct capture){ .time = time, .pid = task.pid, .tid = task.tid },
			   false, err);
}

/* A thread may have blocked unseen, and for long, so it will not do to wait for its next switch. */
static bool regain_sight(struct waits *waits, uint64_t time, struct error *err)
{
	waits->has_lost_sight = false;
	map_each (entry, &waits->threads) {
		const struct waiter *waiter = entry->value.pointer;

		if (waiter->seen_at < waits->blind_until &&
		    !waits_adopt(waits, (struct task){ .pid = waiter->pid, .tid = waiter->tid },
				 time, err))
			return false;
	}
	return true;
}

bool waits_tend(struct waits *waits, uint64_t time, struct error *err)
{
	uint64_t recorded;

	if (!pipeline_reach(waits->pipeline, time, &recorded, err))
		return false;
	if (waits->has_lost_sight && time >= waits->blind_until && !regain_sight(waits, time, err))
		return false;
	if (time - waits->sliced_at >= SLICE_NS && waits->peeked_at &&
	    !waits_settle(waits, time, err))
		return false;
	map_each (entry, &waits->threads) {
		struct waiter *waiter = entry->value.pointer;

		check_queue(waiter, time, recorded);
		if (waits->takes_stacks && waiter->state == BLOCKED && !waiter->has_stack &&
		    !waiter->was_peeked_at && !peek(waits, waiter, time, err))
			return false;
	}
	waits->sliced_at = waits->sliced_at ?: time;
	waits->peeked_at = time;
	return true;
}
