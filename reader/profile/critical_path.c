#include "reader/profile/critical_path.h"

#include "reader/profile/activity.h"

/* Two things that are this close in time may be cause and effect. */
#define AT_ONCE_NS (10 * NS_PER_MS)
/* A parent that takes longer than this to act on a child's end was waiting for something else. */
#define LONG_AGO_NS (50 * NS_PER_MS)
#define MOST_DETOURS 64

/* Those that ended, by group and then by time. Each is in its parent's group, and in its run's. */
struct process_end {
	uint64_t group, time;
	uint32_t process;
};

#define GROUP_OF_RUN(run) ((UINT64_C(1) << 32) + (run))

struct path_place {
	uint32_t process, thread; /* the thread may be NO_THREAD */
};

/* The path follows a waker that lives on only for as long as the wait lasted. */
struct path_detour {
	struct path_place from;
	uint64_t start;
};

struct path_walker {
	const struct processes *processes;
	struct activity activity; /* empty unless there are waits */
	VEC(struct process_end) ends;
	VEC(bool) is_entered; /* by process: at its end */
	struct critical_path *path;
	size_t first_step; /* of this run */
	struct path_place place;
	uint64_t time;
	struct path_detour detours[MOST_DETOURS];
	size_t depth;
};

static void path_walker_free(struct path_walker *walker)
{
	activity_free(&walker->activity);
	vec_free(&walker->ends);
	vec_free(&walker->is_entered);
}

static int compare_ends(const void *left, const void *right)
{
	const struct process_end *a = left, *b = right;

	return COMPARE(a->group, b->group)	 ?:
		       COMPARE(a->time, b->time) ?:
						   COMPARE(b->process, a->process);
}

static bool list_ends(struct path_walker *walker)
{
	vec_each (process, &walker->processes->all) {
		struct process_end end = { .group = process->parent,
					   .time = process->end,
					   .process = process - walker->processes->all.at };

		if (!process->has_end || process->parent == NO_PROCESS)
			continue;
		if (!vec_push(&walker->ends, end))
			return false;
		end.group = GROUP_OF_RUN(process->run);
		if (!vec_push(&walker->ends, end))
			return false;
	}
	vec_sort(&walker->ends, compare_ends);
	return vec_extend(&walker->is_entered, walker->processes->all.len);
}

static const struct traced_process *process_at(const struct path_walker *walker, uint32_t index)
{
	return &walker->processes->all.at[index];
}

/* The last of a group to have ended, after `floor`; or NO_PROCESS. */
static uint32_t last_ended(const struct path_walker *walker, uint64_t group, uint64_t floor)
{
	struct process_end key = { .group = group, .time = walker->time };
	size_t low = 0, high = walker->ends.len;

	while (low < high) {
		size_t middle = low + (high - low) / 2;

		if (compare_ends(&walker->ends.at[middle], &key) <= 0)
			low = middle + 1;
		else
			high = middle;
	}
	for (; low && walker->ends.at[low - 1].group == group &&
	       walker->ends.at[low - 1].time > floor;
	     low--)
		if (!walker->is_entered.at[walker->ends.at[low - 1].process] &&
		    walker->ends.at[low - 1].process != walker->place.process)
			return walker->ends.at[low - 1].process;
	return NO_PROCESS;
}

/* Goes back to that time in the present process. */
static bool spend(struct path_walker *walker, uint64_t start)
{
	struct critical_path *path = walker->path;
	struct critical_step step = { .range = { .start = start, .end = walker->time },
				      .process = walker->place.process };

	if (start >= walker->time)
		return true;
	walker->time = start;
	if (path->len == walker->first_step || vec_last(path)->process != step.process)
		return vec_push(path, step);
	vec_last(path)->range.start = start;
	return true;
}

static void move_to(struct path_walker *walker, uint32_t index, uint32_t thread)
{
	const struct traced_process *process = process_at(walker, index);

	walker->place.process = index;
	walker->place.thread = thread != NO_THREAD ? thread :
						     activity_find(&walker->activity, process->run,
								   process->pid, walker->time);
}

static bool enter_at_end(struct path_walker *walker, uint32_t process, uint32_t thread)
{
	if (!spend(walker, process_at(walker, process)->end))
		return false;
	walker->is_entered.at[process] = true;
	move_to(walker, process, thread);
	return true;
}

/* Whether its CPU time leaves room for it to have waited for most of that long. */
static bool could_wait(const struct traced_process *process, uint64_t ns)
{
	return process->cpu_ns + ns / 2 <= process->end - process->start;
}

/*
 * A sub-make starts a job when one of another's has freed a slot, and the last command of a
 * pipeline ends when the one that feeds it has.
 */
static bool held_up(const struct path_walker *walker, const struct traced_process *other,
		    uint64_t idle_since)
{
	const struct traced_process *own = process_at(walker, walker->place.process);

	if (walker->time - other->end > AT_ONCE_NS || other->end < idle_since + LONG_AGO_NS ||
	    !could_wait(own, walker->time - idle_since))
		return false;
	if (walker->time < own->end)
		return true;
	return other->parent == own->parent && other->cpu_ns > 2 * own->cpu_ns &&
	       other->cpu_ns > (other->end - other->start) / 4 &&
	       MAX(other->start, own->start) - MIN(other->start, own->start) < AT_ONCE_NS;
}

/* With no waits to go by, a process waited for the child that ended last. */
static bool step_by_exits(struct path_walker *walker, uint64_t floor)
{
	const struct traced_process *own = process_at(walker, walker->place.process);
	uint32_t child = last_ended(walker, walker->place.process, floor);
	uint32_t other = last_ended(walker, GROUP_OF_RUN(own->run), floor);
	const struct traced_process *ended = child == NO_PROCESS ? NULL : process_at(walker, child);

	if (other != NO_PROCESS &&
	    held_up(walker, process_at(walker, other), ended ? ended->end : floor))
		return enter_at_end(walker, other, NO_THREAD);
	if (!ended)
		return spend(walker, floor);
	if (could_wait(own, ended->end - ended->start))
		return enter_at_end(walker, child, NO_THREAD);
	return spend(walker, ended->end - 1);
}

static bool follow_waker(struct path_walker *walker, const struct stint *wait, uint64_t floor)
{
	const struct thread_record *thread = &walker->activity.threads.at[wait->waker].thread;
	const struct traced_process *process =
		processes_find(walker->processes, thread->run, thread->pid, wait->range.end);
	uint32_t index = process ? process - walker->processes->all.at : walker->place.process;

	if (process && index != walker->place.process && process->has_end &&
	    !walker->is_entered.at[index] && walker->time == wait->range.end &&
	    process->end <= walker->time + AT_ONCE_NS)
		return enter_at_end(walker, index, wait->waker);
	if (walker->depth == MOST_DETOURS)
		return spend(walker, floor);
	walker->detours[walker->depth++] =
		(struct path_detour){ .from = walker->place, .start = floor };
	move_to(walker, index, wait->waker);
	return true;
}

static bool step_by_stints(struct path_walker *walker, const struct thread_activity *thread,
			   uint64_t floor)
{
	size_t rank = ranges_rank(&thread->stints, walker->time - 1);
	const struct stint *stint = rank ? &thread->stints.at[rank - 1] : NULL;
	bool is_told;
	uint32_t child;

	if (!stint || stint->range.end < walker->time)
		return step_by_exits(walker, MAX(floor, stint ? stint->range.end : 0));
	floor = MAX(floor, stint->range.start);
	if (stint->state == STATE_RUNNING)
		return spend(walker, floor);
	is_told = stint->state == STATE_BLOCKED && !stint->is_waker_guessed &&
		  (stint->waker != NO_THREAD ||
		   stint_waker_kind(walker->activity.profile, stint) == WAKER_TIMER ||
		   stint_waker_kind(walker->activity.profile, stint) == WAKER_DISK);
	child = is_told ? NO_PROCESS : last_ended(walker, walker->place.process, floor);
	if (child != NO_PROCESS)
		return enter_at_end(walker, child, NO_THREAD);
	return stint->waker == NO_THREAD || stint->is_waker_doubtful ?
		       spend(walker, floor) :
		       follow_waker(walker, stint, floor);
}

/* Leaves a thread at its start for the one that started it. False if there is none. */
static bool leave_at_start(struct path_walker *walker, const struct thread_activity *thread)
{
	const struct traced_process *own = process_at(walker, walker->place.process);

	if (walker->time > own->start)
		walker->place.thread = thread->parent;
	else if (own->parent != NO_PROCESS)
		move_to(walker, own->parent, thread ? thread->parent : NO_THREAD);
	else
		return false;
	return true;
}

static bool walk(struct path_walker *walker, uint32_t root)
{
	walker->time = process_at(walker, root)->end;
	walker->depth = 0;
	move_to(walker, root, NO_THREAD);
	for (;;) {
		struct path_detour *detour =
			walker->depth ? &walker->detours[walker->depth - 1] : NULL;
		const struct thread_activity *thread =
			walker->place.thread == NO_THREAD ?
				NULL :
				&walker->activity.threads.at[walker->place.thread];
		uint64_t start = MAX(process_at(walker, walker->place.process)->start,
				     thread && thread->has_start ? thread->life.start : 0);
		uint64_t floor = MAX(start, detour ? detour->start : 0);

		if (detour && walker->time <= detour->start) {
			/* One that has gone on to a process's start has passed the wait by. */
			if (walker->time == detour->start)
				walker->place = detour->from;
			walker->depth--;
		} else if (walker->time <= start) {
			if (leave_at_start(walker, thread))
				continue;
			if (!detour)
				return true;
			walker->place = detour->from;
			walker->depth--;
			if (!spend(walker, detour->start))
				return false;
		} else if (!(thread ? step_by_stints(walker, thread, floor) :
				      step_by_exits(walker, floor))) {
			return false;
		}
	}
}

/* The command of each run; of processes that were attached to, the parent that lived longest. */
static bool find_roots(const struct processes *processes, struct indices *roots)
{
	vec_each (process, &processes->all) {
		const struct traced_process *parent;
		uint32_t *root;

		if (process->parent == NO_PROCESS)
			continue;
		parent = &processes->all.at[process->parent];
		if (!vec_extend(roots, process->run + 1) || !roots->at)
			return false;
		root = &roots->at[process->run];
		if (parent->parent == NO_PROCESS &&
		    (!*root || parent->end > processes->all.at[*root - 1].end))
			*root = process->parent + 1;
	}
	return true;
}

static void reverse_steps(struct critical_path *path, size_t first)
{
	for (size_t last = path->len; first + 1 < last; first++, last--) {
		struct critical_step step = path->at[first];

		path->at[first] = path->at[last - 1];
		path->at[last - 1] = step;
	}
}

bool critical_path_find(struct critical_path *path, struct profile *profile,
			const struct processes *processes, bool follows_wakers, struct error *err)
{
	AUTO(path_walker_free) struct path_walker walker = { .processes = processes, .path = path };
	AUTO_VEC struct indices roots = {};

	if (!find_roots(processes, &roots) || !list_ends(&walker))
		return fail_memory(err);
	if (follows_wakers && roots.len && event_has_intervals(&profile->trace.wall) &&
	    !filter_is_set(&profile->options->filter) &&
	    !activity_load(&walker.activity, profile, err))
		return false;
	vec_each (root, &roots) {
		walker.first_step = path->len;
		if (*root && !walk(&walker, *root - 1))
			return fail_memory(err);
		reverse_steps(path, walker.first_step);
	}
	return true;
}
