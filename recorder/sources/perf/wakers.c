#include "recorder/sources/perf/wakers.h"

#include <fnmatch.h>

#include "recorder/runtimes/python/python.h"

#define MOST_RELEASES 16

/* What a function of the kernel's says of a wake-up that it led to. */
enum wake_clue {
	CLUE_NONE = 1,
	CLUE_WAKING,	/* the frames within it are the probe's */
	CLUE_INTERRUPT, /* and those outside are of a thread that has nothing to do with it */
	CLUE_KERNEL_THREAD,
	CLUE_EXIT,
	CLUE_TIMER,
	CLUE_DISK,
	CLUE_NETWORK,
};

static const struct {
	const char *pattern;
	enum wake_clue clue;
} clues[] = {
	{ .pattern = "try_to_wake_up*", .clue = CLUE_WAKING },
	{ .pattern = "asm_sysvec_*", .clue = CLUE_INTERRUPT },
	{ .pattern = "asm_common_interrupt", .clue = CLUE_INTERRUPT },
	{ .pattern = "asm_fred_entry*", .clue = CLUE_INTERRUPT },
	{ .pattern = "*irq_exit_rcu", .clue = CLUE_INTERRUPT },
	{ .pattern = "kthread", .clue = CLUE_KERNEL_THREAD },
	{ .pattern = "do_exit", .clue = CLUE_EXIT },
	{ .pattern = "hrtimer_wakeup", .clue = CLUE_TIMER },
	{ .pattern = "__hrtimer_run_queues*", .clue = CLUE_TIMER },
	{ .pattern = "process_timeout", .clue = CLUE_TIMER },
	{ .pattern = "call_timer_fn*", .clue = CLUE_TIMER },
	{ .pattern = "blk_*", .clue = CLUE_DISK },
	{ .pattern = "*_end_io*", .clue = CLUE_DISK },
	{ .pattern = "*_endio*", .clue = CLUE_DISK },
	{ .pattern = "*_end_writeback*", .clue = CLUE_DISK },
	{ .pattern = "iomap_dio_complete*", .clue = CLUE_DISK },
	{ .pattern = "jbd2_journal_commit_transaction", .clue = CLUE_DISK },
	{ .pattern = "xlog_*_work", .clue = CLUE_DISK },
	{ .pattern = "net_rx_action", .clue = CLUE_NETWORK },
	{ .pattern = "tcp_v[46]_do_rcv", .clue = CLUE_NETWORK },
	{ .pattern = "__napi_poll*", .clue = CLUE_NETWORK },
};

static void free_releases(struct lock_releases *releases)
{
	vec_each (release, releases)
		vec_free(&release->waker.stack.frames);
	vec_free(releases);
	free(releases);
}

void waker_finder_clear(struct waker_finder *finder)
{
	waker_finder_prune(finder, UINT64_MAX);
	map_free(&finder->clues);
	vec_free(&finder->found.stack.frames);
}

bool waker_finder_prepare(struct pipeline *pipeline, struct error *err)
{
	const struct host *host = &pipeline->objects.host;
	bool is_ready;

	return host->kernel_object(host->context, 0, 0, err) &&
	       host->collect(host->context, true, &is_ready, err);
}

/* 0 on failure. The names of a module that has just come may be missing, and give no clue. */
static enum wake_clue find_clue(struct waker_finder *finder, const struct host *host,
				uint64_t address, uint64_t time, struct error *err)
{
	enum wake_clue clue = map_get(&finder->clues, address, 0);
	const struct object *object;
	const char *name;
	struct range range;

	if (clue || !(object = host->kernel_object(host->context, address, time, err)))
		return clue;
	name = object->record.kind == OBJECT_KERNEL ?
		       host->kernel_name(host->context, object, address - 1, &range) :
		       NULL;
	clue = CLUE_NONE;
	for (size_t i = 0; name && clue == CLUE_NONE && i < ARRAY_SIZE(clues); i++)
		if (fnmatch(clues[i].pattern, name, 0) == 0)
			clue = clues[i].clue;
	return map_put(&finder->clues, address, 0, clue) || fail_memory(err) ? clue : 0;
}

static bool has_clue(unsigned set, enum wake_clue clue)
{
	return set >> clue & 1;
}

/*
 * A thread that sends over the loopback device delivers the packet itself, and is the waker. But a
 * timer that it runs on its way has nothing to do with it.
 */
static enum waker_kind kind_of(unsigned found, const struct probe_report *wake)
{
	bool is_of_kernel = has_clue(found, CLUE_INTERRUPT) || has_clue(found, CLUE_KERNEL_THREAD);

	/* Without the kernel's names, an interrupt could be taken for the thread that it met. */
	if (!has_clue(found, CLUE_WAKING))
		return WAKER_UNTOLD;
	if (has_clue(found, CLUE_TIMER))
		return WAKER_TIMER;
	if (wake->thread.tid && !is_of_kernel)
		return has_clue(found, CLUE_EXIT) && wake->thread.pid != wake->call.task.pid ?
			       WAKER_CHILD :
			       WAKER_THREAD;
	if (has_clue(found, CLUE_NETWORK))
		return WAKER_NETWORK;
	if (has_clue(found, CLUE_DISK))
		return WAKER_DISK;
	return is_of_kernel ? WAKER_INTERRUPT : WAKER_OUTSIDE;
}

/* Python's frames cannot be had at that moment, so a sample from during the wait stands in. */
static bool take_stack(struct pipeline *pipeline, const struct probe_report *wake,
		       const struct capture *capture, struct kept_stack *stack, struct error *err)
{
	const struct thread *thread = map_get_pointer(&pipeline->tasks.threads, capture->tid, 0);
	struct stack_record sampled =
		cause_book_stack(&pipeline->causes, capture->tid, wake->call.over.start);

	if (!thread || !capture->user.arch)
		return true;
	if (sampled.depth && python_is_in(thread->process))
		return kept_stack_set(stack, sampled) || fail_memory(err);
	return pipeline_unwind(pipeline, capture, stack, err);
}

const struct kept_waker *waker_find(struct waker_finder *finder, struct pipeline *pipeline,
				    const struct probe_report *wake, struct error *err)
{
	struct kept_waker *waker = &finder->found;
	struct capture capture = wake->thread;
	struct addresses chain = capture.kernel_chain;
	unsigned found = 0;

	for (size_t i = 0; i < chain.len && !has_clue(found, CLUE_INTERRUPT); i++) {
		enum wake_clue clue =
			find_clue(finder, &pipeline->objects.host, chain.at[i], capture.time, err);

		if (!clue)
			return NULL;
		if (clue == CLUE_WAKING)
			capture.kernel_chain =
				(struct addresses){ .at = chain.at + i, .len = chain.len - i };
		found |= 1U << clue;
	}
	waker->who = (struct wait_waker){ .kind = kind_of(found, wake) };
	waker->stack.frames.len = 0;
	if (!waker_kind_is_thread(waker->who.kind))
		return waker;
	waker->who.pid = capture.pid;
	waker->who.tid = capture.tid;
	memcpy(waker->who.comm, wake->comm, COMM_SIZE);
	return has_clue(found, CLUE_EXIT) ||
			       take_stack(pipeline, wake, &capture, &waker->stack, err) ?
		       waker :
		       NULL;
}

/* The one whose hold is the least part of any wait that may have seen it. */
static struct lock_release *least_release(const struct lock_releases *releases, uint64_t now)
{
	struct lock_release *least = releases->at;
	double least_part = 1;

	for (struct lock_release *each = least + 1; each <= vec_last(releases); each++) {
		double part =
			(double)(each->time - each[-1].time) / (double)(now - each[-1].time + 1);

		if (part < least_part) {
			least = each;
			least_part = part;
		}
	}
	return least;
}

const struct lock_releases *waker_note_release(struct waker_finder *finder, uint32_t pid,
					       uint64_t address, uint64_t time,
					       const struct kept_waker *waker)
{
	struct lock_releases *releases =
		map_find_or_make(&finder->releases, pid, address, sizeof(*releases));
	struct lock_release added = {};

	if (releases && releases->len == MOST_RELEASES) {
		struct lock_release *spare = least_release(releases, time);

		added = *spare;
		memmove(spare, spare + 1, (vec_last(releases) - spare) * sizeof(*spare));
		releases->len--;
	}
	added.time = time;
	return releases && vec_push(releases, added) &&
			       kept_waker_copy(&vec_last(releases)->waker, waker) ?
		       releases :
		       NULL;
}

void waker_finder_prune(struct waker_finder *finder, uint64_t since)
{
	struct map all = finder->releases;

	finder->releases = (struct map){};
	map_each (entry, &all) {
		struct lock_releases *releases = entry->value.pointer;

		if (!releases->len || vec_last(releases)->time < since ||
		    !map_put_pointer(&finder->releases, entry->a, entry->b, releases))
			free_releases(releases);
	}
	map_free(&all);
}
