#include "recorder/sources/waits/blocked_call.h"

#include <fcntl.h>
#include <sched.h>
#include <sys/file.h>
#include <sys/wait.h>

#include "base/cursor.h"
#include "recorder/process/peek.h"
#include "recorder/process/proc.h"
#include "recorder/sources/waits/fd_sets.h"
#include "recorder/sources/waits/futex.h"

#define BY_PIDFD 3	    /* P_PIDFD */
#define WAIT_FOR_LOCK 7	    /* F_SETLKW */
#define WAIT_FOR_LOCK_64 14 /* F_SETLKW64, of i386 */

struct waiting_process {
	struct descriptor_table descriptors;
	struct map futexes;
};

struct call_reader {
	struct map processes; /* by pid */
	struct descriptor_namer namer;
	struct holder_finder finder;
};

/* What the parts of one explanation share. */
struct call_inquiry {
	struct blocked_call call;
	struct descriptor_table *descriptors;
	struct holder_finder *finder;
	struct wait_cause *cause;
};

struct call_reader *call_reader_new(void)
{
	return calloc(1, sizeof(struct call_reader));
}

static void free_process(struct waiting_process *process)
{
	if (!process)
		return;
	descriptor_table_clear(&process->descriptors);
	map_free(&process->futexes);
	free(process);
}

void call_reader_free(struct call_reader *reader)
{
	if (!reader)
		return;
	map_each (entry, &reader->processes)
		free_process(entry->value.pointer);
	map_free(&reader->processes);
	descriptor_namer_clear(&reader->namer);
	holder_finder_clear(&reader->finder);
	free(reader);
}

void call_reader_forget(struct call_reader *reader, uint32_t pid)
{
	free_process(map_get_pointer(&reader->processes, pid, 0));
	map_remove(&reader->processes, pid, 0);
	holder_finder_forget(&reader->finder, pid);
}

/* `pid` is one of ours, or 0 for any. */
static void tell_child(const struct call_inquiry *inquiry, uint32_t pid)
{
	inquiry->cause->lock = (struct wait_lock){ .kind = LOCK_CHILD, .name = "child process" };
	inquiry->cause->waker = (struct wait_waker){ .kind = WAKER_CHILD, .pid = pid, .tid = pid };
}

static void explain_waitpid(const struct call_inquiry *inquiry, int32_t pid)
{
	tell_child(inquiry, holder_outer_pid(inquiry->finder, inquiry->call.task, MAX(pid, 0)));
}

static void explain_waitid(const struct call_inquiry *inquiry)
{
	const struct blocked_call *call = &inquiry->call;
	uint32_t form = call->arguments[0], id = call->arguments[1];
	AUTO(buffer_free) struct buffer info = {};
	long pid;

	if (form != BY_PIDFD || call_is_over(call)) {
		explain_waitpid(inquiry, form == P_PID ? (int32_t)id : 0);
		return;
	}
	read_file(path_printf("/proc/%u/fdinfo/%u", call->task.tid, id).text, &info);
	pid = strtol(proc_status_field(&info, "Pid"), NULL, 10);
	tell_child(inquiry, MAX(pid, 0));
}

/* The child of a vfork is the thread's youngest. */
static void explain_clone(const struct call_inquiry *inquiry, uint64_t flags)
{
	const struct blocked_call *call = &inquiry->call;
	AUTO_VEC struct indices children = {};

	if (!(flags & CLONE_VFORK))
		return;
	if (!call_is_over(call) && !proc_children(call->task.pid, call->task.tid, &children))
		children.len = 0;
	tell_child(inquiry, children.len ? *vec_last(&children) : 0);
}

static void explain_clone3(const struct call_inquiry *inquiry)
{
	uint64_t flags = 0;

	if (!call_is_over(&inquiry->call))
		peek((pid_t)inquiry->call.task.tid, inquiry->call.arguments[0], &flags,
		     sizeof(flags));
	explain_clone(inquiry, flags);
}

static void find_holder(const struct call_inquiry *inquiry, uint32_t fd,
			struct known_descriptor *known, struct wanted_file wanted)
{
	struct path link = proc_descriptor(inquiry->call.task.tid, fd);

	wanted.link = link.text;
	wanted.fd = fd;
	if (!*link.text)
		return;
	holder_of_file(inquiry->finder, inquiry->call.task, &wanted, &known->holder);
	waker_set_holder(&inquiry->cause->waker, &inquiry->call, known->holder.task);
	memcpy(inquiry->cause->waker.comm, known->holder.comm, COMM_SIZE);
}

static void find_other_end(const struct call_inquiry *inquiry, uint32_t fd)
{
	struct known_descriptor *known = map_get_pointer(&inquiry->descriptors->known, fd, 0);
	struct stat link;

	if (lstat(path_printf("/proc/%u/fd/%u", inquiry->call.task.tid, fd).text, &link) == 0)
		find_holder(inquiry, fd, known,
			    (struct wanted_file){ .access = link.st_mode & S_IRUSR ? S_IWUSR :
										     S_IRUSR });
}

static void tell_descriptors(const struct call_inquiry *inquiry, struct descriptor_name name,
			     const struct fd_list *list)
{
	struct wait_cause *cause = inquiry->cause;

	cause->lock.kind = name.kind;
	cause->waker.kind = name.waker;
	memcpy(cause->lock.name, name.text, sizeof(name.text));
	if (name.kind == LOCK_PIPE && list->len == 1 && !call_is_over(&inquiry->call))
		find_other_end(inquiry, list->at[0]);
}

static void explain_list(const struct call_inquiry *inquiry, const struct fd_list *list)
{
	tell_descriptors(inquiry, fd_list_name(inquiry->descriptors, &inquiry->call, list), list);
}

/* `other` is the place of a second descriptor among the arguments, or 0. */
static void explain_transfer(const struct call_inquiry *inquiry, size_t other)
{
	const uint64_t *arguments = inquiry->call.arguments;

	explain_list(inquiry, &(struct fd_list){ .at = { arguments[0], arguments[other] },
						 .len = other ? 2 : 1 });
}

static void explain_poll(const struct call_inquiry *inquiry, enum wait_form form)
{
	const struct blocked_call *call = &inquiry->call;
	const uint64_t *arguments = call->arguments;
	bool is_select = form == WAITS_IN_SELECT;
	bool is_empty = !(uint32_t)arguments[is_select ? 0 : 1];
	bool is_timed = form == WAITS_IN_POLL ? (int32_t)arguments[2] >= 0 :
						arguments[is_select ? 4 : 2] != 0;
	struct fd_list list = {};

	/* Once it is over, its list is gone or has been overwritten with the result. */
	if (!is_empty &&
	    (call_is_over(call) || !(is_select ? fd_list_of_select : fd_list_of_poll)(call, &list)))
		return;
	if (list.len)
		explain_list(inquiry, &list);
	else if (is_timed && !list.has_more)
		inquiry->cause->waker.kind = WAKER_TIMER;
}

static void explain_epoll(const struct call_inquiry *inquiry)
{
	struct fd_list list = {};

	tell_descriptors(inquiry, epoll_name(inquiry->descriptors, &inquiry->call, &list), &list);
}

/* Reads a struct flock. False unless it tells which bytes are wanted. */
static bool read_record_lock(const struct blocked_call *call, struct wanted_file *wanted)
{
	size_t size = call->is_32_bit && call->arguments[1] == WAIT_FOR_LOCK ? 4 : 8;
	uint8_t bytes[24] = {};
	struct cursor in = cursor_over(
		bytes, peek((pid_t)call->task.tid, call->arguments[2], bytes, sizeof(bytes)));
	unsigned type = cursor_little_endian(&in, 2), whence = cursor_little_endian(&in, 2);
	uint64_t start, len;

	cursor_take(&in, call->is_32_bit ? 0 : 4);
	start = cursor_little_endian(&in, size);
	len = cursor_little_endian(&in, size);
	*wanted = (struct wanted_file){ .lock = WANTS_RECORD_LOCK,
					.is_exclusive = type == F_WRLCK,
					.bytes = range_of(start, len ?: UINT64_MAX - start) };
	return !in.overran && whence == SEEK_SET && !(len >> (8 * size - 1));
}

static void explain_file_lock(const struct call_inquiry *inquiry, enum wait_form form)
{
	const struct blocked_call *call = &inquiry->call;
	uint32_t fd = call->arguments[0], command = call->arguments[1];
	struct wanted_file wanted = { .lock = WANTS_FLOCK, .is_exclusive = command & LOCK_EX };
	struct known_descriptor *known;

	if (form == WAITS_IN_FCNTL && command != WAIT_FOR_LOCK && command != WAIT_FOR_LOCK_64 &&
	    command != F_OFD_SETLKW)
		return;
	known = descriptor_find(inquiry->descriptors, call, fd);
	if (!known)
		return;
	inquiry->cause->lock.kind = LOCK_FILE_LOCK;
	name_by_path(inquiry->cause->lock.name, "lock on ", known->name.text);
	if (!call_is_over(call) && (form == WAITS_IN_FLOCK || read_record_lock(call, &wanted)))
		find_holder(inquiry, fd, known, wanted);
}

/* For a page fault, or a call that looks up a path: the kernel tells where it sleeps. */
static void explain_by_channel(const struct call_inquiry *inquiry, const char *channel)
{
	static const char *const of_disk[] = { "folio_wait_bit",     "wait_on_page_bit",
					       "__lock_page",	     "__wait_on_buffer",
					       "submit_bio_wait",    "rq_qos_wait",
					       "blk_mq_get_tag",     "jbd2_log_wait_commit",
					       "balance_dirty_pages" };

	for (size_t i = 0; i < ARRAY_SIZE(of_disk); i++)
		if (starts_with(channel, of_disk[i]))
			inquiry->cause->waker.kind = WAKER_DISK;
}

/* The path is followed only once it is known to have led to a FIFO, since another could hang us. */
static void explain_open(const struct call_inquiry *inquiry, int directory, uint64_t address)
{
	uint32_t tid = inquiry->call.task.tid;
	struct path channel = proc_wait_channel(tid), given = {}, from;
	AUTO_CLOSE int fd = -1;
	struct stat file;

	if (!streq(channel.text, "wait_for_partner") && !streq(channel.text, "fifo_open")) {
		explain_by_channel(inquiry, channel.text);
		return;
	}
	peek((pid_t)tid, address, given.text, sizeof(given.text) - 1);
	from = *given.text == '/'    ? path_printf("root") :
	       directory == AT_FDCWD ? path_printf("cwd") :
				       path_printf("fd/%d", directory);
	fd = open(path_printf("/proc/%u/%s/%s", tid, from.text, given.text).text,
		  O_PATH | O_CLOEXEC);
	if (fstat(fd, &file) != 0 || !S_ISFIFO(file.st_mode))
		return;
	inquiry->cause->lock.kind = LOCK_PIPE;
	name_by_path(inquiry->cause->lock.name, "pipe ", path_real(fd).text);
}

static void explain(const struct call_inquiry *inquiry, struct waiting_process *process)
{
	const struct blocked_call *call = &inquiry->call;
	const uint64_t *arguments = call->arguments;
	enum wait_form form = syscall_wait_form(call);

	switch (form) {
	case WAITS_IN_FUTEX:
		futex_explain(call, &process->futexes, inquiry->finder, inquiry->cause);
		break;
	case WAITS_IN_SLEEP:
	case WAITS_IN_SYNC:
		inquiry->cause->waker.kind = form == WAITS_IN_SLEEP ? WAKER_TIMER : WAKER_DISK;
		break;
	case WAITS_IN_WAITPID:
		explain_waitpid(inquiry, (int32_t)arguments[0]);
		break;
	case WAITS_IN_WAITID:
		explain_waitid(inquiry);
		break;
	case WAITS_FOR_SIGNAL: /* as a shell waits for its jobs; with no lock, it is only a guess */
		inquiry->cause->waker.kind = WAKER_CHILD;
		break;
	case WAITS_IN_VFORK:
	case WAITS_IN_CLONE:
		explain_clone(inquiry, form == WAITS_IN_VFORK ? CLONE_VFORK : arguments[0]);
		break;
	case WAITS_IN_CLONE3:
		explain_clone3(inquiry);
		break;
	case WAITS_ON_DESCRIPTOR:
	case WAITS_ON_FIRST_AND_SECOND:
	case WAITS_ON_FIRST_AND_THIRD:
		explain_transfer(inquiry, form - WAITS_ON_DESCRIPTOR);
		break;
	case WAITS_IN_POLL:
	case WAITS_IN_PPOLL:
	case WAITS_IN_SELECT:
		explain_poll(inquiry, form);
		break;
	case WAITS_IN_EPOLL:
		explain_epoll(inquiry);
		break;
	case WAITS_IN_FLOCK:
	case WAITS_IN_FCNTL:
		explain_file_lock(inquiry, form);
		break;
	case WAITS_IN_OPEN:
	case WAITS_IN_OPENAT:
		if (!call_is_over(call))
			explain_open(inquiry, form == WAITS_IN_OPEN ? AT_FDCWD : (int)arguments[0],
				     arguments[form == WAITS_IN_OPENAT]);
		break;
	case WAITS_UNKNOWN:
		if (!call_is_over(call))
			explain_by_channel(inquiry, proc_wait_channel(call->task.tid).text);
		break;
	}
}

void call_reader_explain(struct call_reader *reader, const struct blocked_call *call,
			 struct wait_cause *cause)
{
	struct waiting_process *process =
		map_find_or_make(&reader->processes, call->task.pid, 0, sizeof(*process));
	struct call_inquiry inquiry = { .call = *call, .finder = &reader->finder, .cause = cause };

	*cause = (struct wait_cause){};
	if (!process)
		return;
	process->descriptors.namer = &reader->namer;
	inquiry.descriptors = &process->descriptors;
	for (size_t i = 0; call->is_32_bit && i < CALL_ARGUMENTS; i++)
		inquiry.call.arguments[i] &= UINT32_MAX;
	if (call->is_32_bit && call->number == NARROW_SOCKETCALL && !call_is_over(call))
		syscall_unpack_socketcall((pid_t)call->task.tid, &inquiry.call.number,
					  inquiry.call.arguments);
	explain(&inquiry, process);
}
