#include "reader/profile/activity.h"

#include "reader/profile/replay.h"
#include "reader/profile/spans.h"
#include "reader/profile/wakeups.h"
#include "reader/trace/runs.h"
#include "reader/trace/wall.h"

/* A thread's samples come unevenly as it changes CPUs. This many may be made up for later. */
#define MOST_CREDIT 32
/* One that is not sampled for more periods than this is not known to run. */
#define MOST_BLIND 4
/* With no waits to go by, a sample is spread back to the last, if that is this few periods ago. */
#define WIDEST_SPREAD 16
/* Short waits are written at about their times. This much of their overlap is moved, not lost. */
#define MOST_DEBT_NS (2 * NS_PER_MS)

void activity_free(struct activity *activity)
{
	vec_each (thread, &activity->threads) {
		vec_free(&thread->stints);
		vec_free(&thread->samples);
	}
	vec_each (run, &activity->runs)
		vec_free(&run->threads);
	vec_free(&activity->threads);
	vec_free(&activity->runs);
	map_free(&activity->latest);
}

uint32_t activity_find(const struct activity *activity, uint64_t run, uint64_t tid, uint64_t time)
{
	const struct thread_activity *threads = activity->threads.at;
	uint32_t index = (uint32_t)map_get(&activity->latest, run, tid) - 1;

	while (index != NO_THREAD && threads[index].life.start > time &&
	       threads[index].earlier != NO_THREAD)
		index = threads[index].earlier;
	return index;
}

const struct span_pieces *activity_spans(const struct profile *profile,
					 const struct thread_activity *thread)
{
	const struct chosen_spans *spans = profile->spans;
	size_t place = spans ? map_get(&spans->thread_places, thread_number(&thread->thread),
				       thread->thread.run) :
			       0;

	return place ? &spans->threads.at[place - 1].pieces : NULL;
}

static struct run_activity *run_at(struct activity *activity, uint64_t run)
{
	while (activity->runs.len <= run)
		if (!vec_push(&activity->runs, (struct run_activity){ .main = NO_THREAD }))
			return NULL;
	return &activity->runs.at[run];
}

static struct thread_activity *add_thread(struct activity *activity, struct thread_record who,
					  uint64_t time)
{
	struct run_activity *run = run_at(activity, who.run);
	struct thread_activity thread = {
		.thread = who,
		.life = { .start = time, .end = time },
		.parent = NO_THREAD,
		.earlier = activity_find(activity, who.run, who.tid, UINT64_MAX),
	};

	return run && vec_push(&run->threads, activity->threads.len) &&
			       vec_push(&activity->threads, thread) &&
			       map_put(&activity->latest, who.run, who.tid, activity->threads.len) ?
		       vec_last(&activity->threads) :
		       NULL;
}

static struct thread_activity *find_thread(struct activity *activity, struct thread_record who,
					   uint64_t time)
{
	uint32_t index = activity_find(activity, who.run, who.tid, UINT64_MAX);

	return index == NO_THREAD ? add_thread(activity, who, time) : &activity->threads.at[index];
}

static bool take_sample(void *context, uint64_t time, const struct bucket *bucket,
			struct error *err)
{
	struct activity *activity = context;
	const struct context *of = &activity->profile->contexts.at[bucket->context];
	struct stint stint = { .range = { .start = time - MIN(time, bucket->cost.weight),
					  .end = time },
			       .node = bucket->node,
			       .context = bucket->context,
			       .waker = NO_THREAD,
			       .load = FULL_LOAD,
			       .state = context_state(of) };
	struct thread_activity *thread;

	if (!stint.state || stint.range.start == time)
		return true;
	thread = find_thread(activity, of->thread, stint.range.start);
	if (!thread)
		return fail_memory(err);
	thread->thread = of->thread;
	if (!thread->has_start)
		thread->life.start = MIN(thread->life.start, stint.range.start);
	thread->life.end = MAX(thread->life.end, time);
	if (stint.state == STATE_RUNNING)
		return vec_push(&thread->samples, stint) || fail_memory(err);
	activity->runs.at[of->thread.run].has_waits = true;
	return vec_push(&thread->stints, stint) || fail_memory(err);
}

static bool take_fork(struct activity *activity, struct thread_record who,
		      const struct record *record)
{
	uint32_t parent = activity_find(activity, who.run, record->task.parent_tid, UINT64_MAX);
	struct thread_activity *thread;

	if (parent != NO_THREAD) {
		who.comm = activity->threads.at[parent].thread.comm;
		who.command = activity->threads.at[parent].thread.command;
	}
	thread = add_thread(activity, who, record->time);
	if (thread) {
		thread->parent = parent;
		thread->has_start = true;
	}
	return thread;
}

static bool take_task(struct activity *activity, const struct record *record)
{
	struct trace *trace = &activity->profile->trace;
	const struct task_record *task = &record->task;
	struct thread_record who = { .pid = task->pid,
				     .tid = task->tid,
				     .comm = "[unknown]",
				     .command = "",
				     .run = trace_run_at(trace, record->from, record->time) };
	struct thread_activity *thread;

	/* Under a filter by names, which change, only a thread's samples say when it passes. */
	if (!profile_takes_thread(activity->profile, &who))
		return true;
	if (record->type == RECORD_FORK)
		return take_fork(activity, who, record);
	thread = find_thread(activity, who, record->time);
	if (!thread)
		return false;
	thread->life.end = MAX(thread->life.end, record->time);
	thread->has_end = record->type == RECORD_EXIT;
	if (thread->has_end)
		return true;
	if (task->exec)
		thread->thread.command = pool_string(&trace->strings, task->command ?: "");
	thread->thread.comm = pool_string(&trace->strings, task->comm);
	return thread->thread.comm && thread->thread.command;
}

static bool take_record(void *context, const struct record *record, struct error *err)
{
	if (record->type != RECORD_FORK && record->type != RECORD_COMM &&
	    record->type != RECORD_EXIT)
		return true;
	return take_task(context, record) || fail_memory(err);
}

static int compare_stint_ends(const void *left, const void *right)
{
	const struct stint *a = left, *b = right;

	return COMPARE(a->range.end, b->range.end) ?: COMPARE(a->range.start, b->range.start);
}

/* The times between its spans count as waits with no context, until its samples are placed. */
static bool keep_to_spans(const struct profile *profile, struct thread_activity *thread)
{
	const struct span_pieces *pieces = activity_spans(profile, thread);
	struct range life = thread->life;

	if (!pieces || !pieces->len) {
		thread->life.end = thread->life.start;
		return true;
	}
	life.start = thread->has_start ? MAX(life.start, pieces->at->range.start) :
					 pieces->at->range.start;
	life.end = thread->has_end ? MIN(life.end, vec_last(pieces)->range.end) :
				     vec_last(pieces)->range.end;
	life.start = MIN(life.start, life.end);
	thread->life = filter_clip(&profile->options->filter, life, profile->trace.span.first);
	for (size_t i = 1; i < pieces->len; i++) {
		struct range between = { .start = pieces->at[i - 1].range.end,
					 .end = pieces->at[i].range.start };
		struct stint hole = { .range = range_common(between, thread->life),
				      .context = NO_CONTEXT };

		if (hole.range.end && !vec_push(&thread->stints, hole))
			return false;
	}
	vec_sort(&thread->stints, compare_stint_ends);
	return true;
}

static bool is_same_wait(const struct profile *profile, const struct stint *a,
			 const struct stint *b)
{
	const struct context *of_a, *of_b;

	if (a->range.end != b->range.start || a->node != b->node || a->state != b->state ||
	    !a->state)
		return false;
	of_a = &profile->contexts.at[a->context];
	of_b = &profile->contexts.at[b->context];
	return of_a->waker == of_b->waker && of_a->lock == of_b->lock && of_a->field == of_b->field;
}

/* Joins the slices of a wait, and makes waits that overlap follow each other. */
static void order_waits(const struct profile *profile, struct thread_activity *thread)
{
	struct stints *waits = &thread->stints;
	uint64_t reached = thread->life.start, debt = 0;
	size_t kept = 0;

	for (size_t i = 0; i < waits->len; i++) {
		struct stint wait = waits->at[i], *last = kept ? &waits->at[kept - 1] : NULL;
		uint64_t wanted = wait.range.end - wait.range.start + debt;
		uint64_t length = MIN(wanted, wait.range.end - MIN(wait.range.end, reached));

		debt = MIN(wanted - length, MOST_DEBT_NS);
		if (!length)
			continue;
		wait.range.start = wait.range.end - length;
		if (last && is_same_wait(profile, last, &wait))
			last->range.end = wait.range.end;
		else
			waits->at[kept++] = wait;
		reached = wait.range.end;
	}
	waits->len = kept;
}

/* How much of the time since the thread's last sample this one accounts for. */
static uint64_t claim(uint64_t weight, uint64_t elapsed, uint64_t *credit)
{
	uint64_t claimed = MIN(elapsed, weight + *credit);

	*credit = MIN(weight + *credit - claimed, MOST_CREDIT * weight);
	return elapsed - claimed < weight / 4 ? elapsed : claimed;
}

/* Threads that take turns faster than they are sampled would otherwise seem to run at once. */
static void spread_samples(struct thread_activity *thread)
{
	uint64_t reached = thread->life.start, credit = 0;

	vec_each (sample, &thread->samples) {
		uint64_t weight = sample->range.end - sample->range.start;
		uint64_t elapsed = sample->range.end - MIN(sample->range.end, reached);
		uint64_t claimed = claim(weight, elapsed, &credit);
		uint64_t width = elapsed / WIDEST_SPREAD < weight ? elapsed : claimed;

		sample->range.start = sample->range.end - width;
		sample->load = width ? (uint16_t)((double)claimed / (double)width * FULL_LOAD) : 0;
		reached += elapsed;
	}
	vec_retain(sample, &thread->samples, sample->load);
	vec_free(&thread->stints);
	thread->stints = thread->samples;
	thread->samples = (struct stints){};
}

/* Puts the samples on a clock that starts with the thread, and stands still while it waits. */
static void discount_waits(struct thread_activity *thread)
{
	const struct stints *waits = &thread->stints;
	uint64_t skipped = thread->life.start, reached = 0, credit = 0, weight = 0, total;
	size_t next = 0;

	vec_each (sample, &thread->samples) {
		uint64_t time = MAX(sample->range.end, thread->life.start), elapsed;

		for (; next < waits->len && waits->at[next].range.end <= time; next++)
			skipped += waits->at[next].range.end - waits->at[next].range.start;
		if (next < waits->len)
			time = MIN(time, waits->at[next].range.start);
		weight = sample->range.end - sample->range.start;
		elapsed = time - skipped - MIN(time - skipped, reached);
		reached += elapsed;
		sample->range = (struct range){ .start = reached - claim(weight, elapsed, &credit),
						.end = reached };
	}
	for (; next < waits->len; next++)
		skipped += waits->at[next].range.end - waits->at[next].range.start;
	total = thread->life.end - skipped;
	vec_retain(sample, &thread->samples, sample->range.start < sample->range.end);
	/* What comes after the last sample is too short for one of its own. */
	if (thread->samples.len && total - reached < weight)
		vec_last(&thread->samples)->range.end = total;
}

/* Lays a thread's samples into the time between its waits. */
struct inlay {
	struct stints done;
	const struct stints *samples;
	size_t next;
	uint64_t ran;		/* on the clock of discount_waits() */
	uint64_t longest_blind; /* for which a thread may well run without a sample */
};

static bool inlay_fill(struct inlay *inlay, struct range gap)
{
	while (gap.start < gap.end) {
		const struct stint *sample =
			inlay->next < inlay->samples->len ? &inlay->samples->at[inlay->next] : NULL;
		struct stint stint = { .context = NO_CONTEXT,
				       .waker = NO_THREAD,
				       .load = FULL_LOAD };
		uint64_t length = gap.end - gap.start;

		if (sample && sample->range.start <= inlay->ran) {
			stint = *sample;
			length = MIN(length, sample->range.end - inlay->ran);
			stint.is_partial = inlay->ran + length < sample->range.end;
			inlay->next += !stint.is_partial;
		} else {
			length = sample ? MIN(length, sample->range.start - inlay->ran) : length;
			stint.state = length <= inlay->longest_blind ? STATE_RUNNING : STATE_NONE;
		}
		stint.range = range_of(gap.start, length);
		if (!vec_push(&inlay->done, stint))
			return false;
		inlay->ran += length;
		gap.start += length;
	}
	return true;
}

static bool interleave(const struct profile *profile, struct thread_activity *thread,
		       uint64_t longest_blind)
{
	struct inlay inlay = { .samples = &thread->samples, .longest_blind = longest_blind };
	uint64_t reached = thread->life.start;
	bool done = true;

	order_waits(profile, thread);
	discount_waits(thread);
	vec_each (wait, &thread->stints) {
		done = done &&
		       inlay_fill(&inlay,
				  (struct range){ .start = reached, .end = wait->range.start }) &&
		       (wait->context == NO_CONTEXT || vec_push(&inlay.done, *wait));
		reached = wait->range.end;
	}
	done = done &&
	       inlay_fill(&inlay, (struct range){ .start = reached, .end = thread->life.end });
	vec_free(&thread->samples);
	vec_free(&thread->stints);
	thread->stints = inlay.done;
	return done;
}

static uint64_t longest_blind(const struct profile *profile, uint64_t run)
{
	const struct trace *trace = &profile->trace;
	const struct trace_event *clock = trace_state_event(trace, STATE_RUNNING);
	uint64_t flags;

	/* Under that filter, it may have been on another CPU. */
	if (profile->options->filter.cpus.len)
		return 0;
	if (!clock)
		return UINT64_MAX;
	flags = run < trace->runs.len ? run_event_flags(&trace->runs.at[run], clock) :
					clock->record.flags;
	return flags & (EVENT_NO_KERNEL | EVENT_NO_USER) ? UINT64_MAX :
							   MOST_BLIND * clock_usual_weight(clock);
}

static bool settle_thread(struct activity *activity, struct thread_activity *thread)
{
	const struct profile *profile = activity->profile;
	const struct trace *trace = &profile->trace;
	uint64_t run = thread->thread.run;

	if (activity->runs.at[run].main == NO_THREAD && run < trace->runs.len &&
	    thread->thread.tid == trace->runs.at[run].pid)
		activity->runs.at[run].main = thread - activity->threads.at;
	thread->life = filter_clip(&profile->options->filter, thread->life, trace->span.first);
	/* Of merged traces, only some may have waits. */
	if (event_has_intervals(&trace->wall) && !(trace->wall.record.flags & EVENT_PARTIAL))
		activity->runs.at[run].has_waits = true;
	if (profile_span_filter(profile) && !keep_to_spans(profile, thread))
		return false;
	if (activity->runs.at[run].has_waits)
		return interleave(profile, thread, longest_blind(profile, run));
	if (profile_span_filter(profile))
		return interleave(profile, thread, 0);
	spread_samples(thread);
	return true;
}

bool activity_load(struct activity *activity, struct profile *profile, struct error *err)
{
	struct replay_visitor visitor = { .context = activity,
					  .sample = take_sample,
					  .record = take_record,
					  .is_as_recorded = true };

	*activity = (struct activity){ .profile = profile };
	if (!run_at(activity, MAX(profile->trace.runs.len, 1) - 1))
		return fail_memory(err);
	if (!profile_replay(profile, &visitor, err))
		return false;
	vec_each (thread, &activity->threads)
		if (!settle_thread(activity, thread))
			return fail_memory(err);
	return wakeups_link(activity) || fail_memory(err);
}
