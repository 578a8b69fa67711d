#include "recorder/sources/waits/holders.h"

#include <errno.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "recorder/process/proc.h"

#define OUR_NAMESPACE 1
#define MOST_SHARERS 4096
#define MOST_RELATIVES 256
#define MOST_DESCRIPTORS_SEARCHED 4096
#define HOLDER_GOOD_FOR_NS (50 * NS_PER_MS)
#define MOST_REPEATS 5

void holder_finder_forget(struct holder_finder *finder, uint32_t pid)
{
	map_remove(&finder->namespaces, pid, 0);
}

void holder_finder_clear(struct holder_finder *finder)
{
	map_free(&finder->namespaces);
	map_free(&finder->sharers);
	outer_ids_free(&finder->ids);
}

/* 0 if it cannot be told. */
static uint32_t namespace_of(struct holder_finder *finder, struct task task)
{
	uint32_t space = map_get(&finder->namespaces, task.pid, 0);
	struct stat ours, its;

	if (space)
		return space;
	if (stat("/proc/self/ns/pid", &ours) != 0)
		space = OUR_NAMESPACE;
	else if (stat(path_printf("/proc/%u/ns/pid", task.tid).text, &its) == 0)
		space = its.st_ino == ours.st_ino ? OUR_NAMESPACE : its.st_ino;
	if (space)
		map_put(&finder->namespaces, task.pid, 0, space);
	return space;
}

static bool thread_exists(struct task task)
{
	return task.tid && (syscall(SYS_tgkill, task.pid, task.tid, 0) == 0 || errno == EPERM);
}

static struct task holder_by_tid(struct holder_finder *finder, struct task waiter, uint32_t inner)
{
	uint32_t space = inner ? namespace_of(finder, waiter) : 0;
	struct task task = { .pid = waiter.pid, .tid = inner };

	if (!space)
		return (struct task){};
	if (space != OUR_NAMESPACE) {
		task = outer_ids_recall(&finder->ids, space, inner);
		if (!thread_exists(task) && allowance_begin(&finder->for_ids)) {
			outer_ids_start_round(&finder->ids);
			outer_ids_find(&finder->ids, space, inner, &task);
			allowance_end(&finder->for_ids);
		}
	} else if (thread_exists(task)) {
		return task;
	} else if (thread_exists((struct task){ .pid = inner, .tid = inner })) {
		task.pid = inner;
	} else {
		task.pid = proc_process_of(inner);
	}
	return thread_exists(task) ? task : (struct task){};
}

uint32_t holder_outer_pid(struct holder_finder *finder, struct task waiter, uint32_t inner)
{
	return namespace_of(finder, waiter) == OUR_NAMESPACE ?
		       inner :
		       holder_by_tid(finder, waiter, inner).pid;
}

struct shared_place {
	uint64_t address, device, inode;
};

static bool note_place(void *context, const struct mapping *mapping)
{
	struct shared_place *place = context;

	if (!range_holds(mapping->range, place->address))
		return true;
	place->device = mapping->device;
	place->inode = mapping->inode;
	return false;
}

static bool is_elsewhere(void *context, const struct mapping *mapping)
{
	const struct shared_place *place = context;

	return mapping->device != place->device || mapping->inode != place->inode;
}

/* The tid in a shared lock may be of yet another namespace, and here be that of a stranger. */
static bool shares_memory(struct holder_finder *finder, const struct blocked_call *call,
			  struct task other)
{
	struct shared_place place = { .address = call->arguments[0] };
	uint64_t pair = (uint64_t)call->task.pid << 32 | other.pid;

	if (map_get(&finder->sharers, pair, place.address))
		return true;
	proc_each_mapping(call->task.pid, call->task.tid, PROT_WRITE, note_place, &place);
	if (!place.inode ||
	    proc_each_mapping(other.pid, other.tid, PROT_WRITE, is_elsewhere, &place))
		return false;
	if (finder->sharers.len >= MOST_SHARERS)
		map_free(&finder->sharers);
	map_put(&finder->sharers, pair, place.address, true);
	return true;
}

struct task holder_of_memory(struct holder_finder *finder, const struct blocked_call *call,
			     uint32_t inner, bool is_shared)
{
	struct task task = holder_by_tid(finder, call->task, inner);

	return task.pid == call->task.pid ||
			       (task.pid && is_shared && shares_memory(finder, call, task)) ?
		       task :
		       (struct task){};
}

/* A line of fdinfo: "lock:	1: POSIX  ADVISORY  WRITE 4711 fe:00:1234 0 EOF". */
static bool lock_is_in_the_way(char *line, const struct wanted_file *wanted)
{
	enum {
		LABEL,
		NUMBER,
		FORM,
		FORCE,
		MODE,
		PID,
		INODE,
		FIRST,
		LAST,
		WORDS
	};
	const char *words[WORDS];
	struct range bytes;

	for (size_t i = 0; i < WORDS; i++)
		if (!(words[i] = strtok_r(line, " \t", &line)))
			return false;
	if (!streq(words[LABEL], "lock:") || !(wanted->is_exclusive || streq(words[MODE], "WRITE")))
		return false;
	if (wanted->lock == WANTS_FLOCK)
		return streq(words[FORM], "FLOCK");
	bytes.start = strtoull(words[FIRST], NULL, 10);
	bytes.end = streq(words[LAST], "EOF") ? UINT64_MAX : strtoull(words[LAST], NULL, 10) + 1;
	return (streq(words[FORM], "POSIX") || streq(words[FORM], "OFDLCK")) &&
	       range_common(bytes, wanted->bytes).end;
}

/* /proc/locks would tell too, but to read it stalls all locking on the machine for milliseconds. */
static bool has_file(uint32_t pid, uint32_t fd, const struct wanted_file *wanted)
{
	AUTO(buffer_free) struct buffer info = {};
	struct stat link;

	if (!streq(proc_descriptor(pid, fd).text, wanted->link))
		return false;
	if (!wanted->lock)
		return lstat(path_printf("/proc/%u/fd/%u", pid, fd).text, &link) == 0 &&
		       link.st_mode & wanted->access;
	if (!read_file(path_printf("/proc/%u/fdinfo/%u", pid, fd).text, &info))
		return false;
	for (char *text = (char *)info.at; text;)
		if (lock_is_in_the_way(strsep(&text, "\n"), wanted))
			return true;
	return false;
}

static uint32_t parent_of(uint32_t pid)
{
	AUTO(buffer_free) struct buffer text = {};

	return strtoul(proc_stat(pid, 0, STAT_PARENT, &text), NULL, 10);
}

/* The command that is recorded. For a process that we did not start, its parent. */
static uint32_t head_of_family(uint32_t pid)
{
	uint32_t parent = parent_of(pid), head = pid;

	for (uint32_t above = parent, steps = 0; above > 1 && steps < MOST_RELATIVES; steps++) {
		/* We may be the recorder, or the tracer that it started. */
		if (path_is_same_file(path_printf("/proc/%u/exe", above).text, "/proc/self/exe"))
			return head;
		head = above;
		above = parent_of(head);
	}
	return parent > 1 ? parent : pid;
}

struct file_holders {
	size_t count;
	struct file_holder last;
};

/*
 * The one process that has it. A shell that waits for its child has all that the child has, and
 * counts only if nobody else does. Where the family is too large to search, there is no answer.
 */
static struct file_holder search_family(struct task waiter, const struct wanted_file *wanted)
{
	struct file_holders active = {}, waiting = {};
	AUTO_VEC struct indices family = {};
	AUTO_VEC struct indices tids = {};
	AUTO_VEC struct indices fds = {};
	size_t searched = 0;

	if (!vec_push(&family, head_of_family(waiter.pid)))
		return (struct file_holder){};
	for (size_t i = 0; i < family.len; i++) {
		uint32_t pid = family.at[i];

		tids.len = fds.len = 0;
		proc_list(path_printf("/proc/%u/task", pid), &tids);
		proc_list(path_printf("/proc/%u/fd", pid), &fds);
		vec_each (tid, &tids)
			proc_children(pid, *tid, &family);
		searched += fds.len;
		if (family.len > MOST_RELATIVES || searched > MOST_DESCRIPTORS_SEARCHED)
			return (struct file_holder){};
		vec_each (fd, &fds) {
			struct file_holders *group = &active;

			if (!has_file(pid, *fd, wanted) || (pid == waiter.pid && wanted->lock))
				continue;
			if (pid == waiter.pid)
				return (struct file_holder){};
			if (tids.len == 1 && streq(proc_wait_channel(pid).text, "do_wait"))
				group = &waiting;
			group->count++;
			group->last = (struct file_holder){
				.task = { .pid = pid, .tid = tids.len == 1 ? pid : 0 }, .fd = *fd
			};
			break;
		}
	}
	if (!active.count)
		active = waiting;
	return active.count == 1 ? active.last : (struct file_holder){};
}

/* The ends of a pipe are born side by side, which spares most pipes between threads a search. */
static bool has_both_ends(struct task waiter, const struct wanted_file *wanted)
{
	return !wanted->lock &&
	       has_file(waiter.pid, wanted->access == S_IWUSR ? wanted->fd + 1 : wanted->fd - 1,
			wanted);
}

void holder_of_file(struct holder_finder *finder, struct task waiter,
		    const struct wanted_file *wanted, struct file_holder *holder)
{
	uint64_t now = monotonic_ns();
	struct file_holder found = {};

	if (holder->task.pid && !has_file(holder->task.pid, holder->fd, wanted))
		*holder = (struct file_holder){};
	if (now < holder->found_at + (HOLDER_GOOD_FOR_NS << holder->repeats))
		return;
	if (!has_both_ends(waiter, wanted)) {
		if ((holder->found_at && allowance_is_low(&finder->for_families)) ||
		    !allowance_begin(&finder->for_families))
			return;
		found = search_family(waiter, wanted);
		allowance_end(&finder->for_families);
	}
	found.found_at = now;
	/* The allowance is for all descriptors, and those that have had no answer need it more. */
	if (found.task.pid == holder->task.pid && (found.task.pid || !wanted->lock))
		found.repeats = MIN(holder->repeats + 1, MOST_REPEATS);
	*holder = found;
}
