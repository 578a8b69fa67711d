#include "recorder/sources/ptrace/calls.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/major.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <termios.h>

#include "recorder/sources/waits/syscalls.h"

#define NARROW_IPC 117
#define IPC_SEMTIMEDOP 4
#define NARROW_SEMTIMEDOP 0x7000 /* it has no number of its own */
#define ABSENT (-2)

/* Of io_uring_enter. */
#define RING_HAS_ARGUMENT 0x08
#define RING_TIME_IS_ABSOLUTE 0x20
#define RING_ARGUMENT_IS_REGISTERED 0x40
#define RING_TIMEOUT_OFFSET 16

#define PTMX makedev(TTYAUX_MAJOR, 2)
#define TERMINAL_TICK_NS (100 * NS_PER_MS)

enum timeout_form {
	TIMEOUT_OF_DESCRIPTOR,
	TIMEOUT_MS,
	TIMEOUT_TIMESPEC, /* of two words */
	TIMEOUT_TIMESPEC64,
	TIMEOUT_RING,
};

struct known_call {
	short wide, narrow; /* its numbers on x86-64 and i386 */
	enum syscall_kind kind;
	enum timeout_form form;
	unsigned timeout_at;
	int timed_out; /* the result */
};

/* The name is there for the reader. */
#define TIMED(name, on_64, on_32, does, timeout, argument, result)                                 \
	{                                                                                          \
		.wide = (on_64), .narrow = (on_32), .kind = SYSCALL_##does,                        \
		.form = TIMEOUT_##timeout, .timeout_at = (argument), .timed_out = (result)         \
	}
#define CALL(name, on_64, on_32, does)                                                             \
	{                                                                                          \
		.wide = (on_64), .narrow = (on_32), .kind = SYSCALL_##does                         \
	}

static const struct known_call known_calls[] = {
	CALL(futex, 202, 240, HARMLESS),
	CALL(futex_time64, ABSENT, 422, HARMLESS),
	CALL(restart_syscall, 219, 0, HARMLESS),
	CALL(nanosleep, 35, 162, HARMLESS),
	CALL(clock_nanosleep, 230, 267, HARMLESS),
	CALL(clock_nanosleep_time64, ABSENT, 407, HARMLESS),
	CALL(poll, 7, 168, HARMLESS),
	CALL(ppoll, 271, 309, HARMLESS),
	CALL(select, 23, 142, HARMLESS),
	CALL(pselect6, 270, 308, HARMLESS),
	CALL(ppoll_time64, ABSENT, 414, HARMLESS),
	CALL(pselect6_time64, ABSENT, 413, HARMLESS),
	CALL(wait4, 61, 114, HARMLESS),
	CALL(waitid, 247, 284, HARMLESS),
	CALL(pause, 34, 29, HARMLESS),
	CALL(rt_sigsuspend, 130, 179, HARMLESS),

	TIMED(epoll_wait, 232, 256, WAIT, MS, 3, 0),
	TIMED(epoll_pwait, 281, 319, WAIT, MS, 3, 0),
	TIMED(epoll_pwait2, 441, 441, WAIT, TIMESPEC64, 3, 0),
	TIMED(rt_sigtimedwait, 128, 177, WAIT, TIMESPEC, 2, -EAGAIN),
	TIMED(rt_sigtimedwait_time64, ABSENT, 421, WAIT, TIMESPEC64, 2, -EAGAIN),
	CALL(semop, 65, ABSENT, WAIT),
	TIMED(semtimedop, 220, NARROW_SEMTIMEDOP, WAIT, TIMESPEC, 3, -EAGAIN),
	TIMED(semtimedop_time64, ABSENT, 420, WAIT, TIMESPEC64, 3, -EAGAIN),

	CALL(close, 3, 6, CLOSE),
	CALL(ioctl, 16, 54, IOCTL),
	CALL(accept, 43, ABSENT, ACCEPT),
	CALL(accept4, 288, 364, ACCEPT),
	CALL(connect, 42, 362, CONNECT),

	CALL(read, 0, 3, READ),
	CALL(pread64, 17, 180, READ),
	CALL(readv, 19, 145, READ_VECTOR),
	CALL(preadv, 295, 333, READ_VECTOR),
	CALL(preadv2, 327, 378, READ_VECTOR),
	CALL(recvfrom, 45, 371, RECEIVE),
	CALL(recvmsg, 47, 372, RECEIVE_MESSAGE),
	CALL(recvmmsg, 299, 337, RECEIVE_MESSAGES),
	CALL(recvmmsg_time64, ABSENT, 417, RECEIVE_MESSAGES),
	CALL(write, 1, 4, WRITE),
	CALL(pwrite64, 18, 181, WRITE),
	CALL(writev, 20, 146, WRITE_VECTOR),
	CALL(pwritev, 296, 334, WRITE_VECTOR),
	CALL(pwritev2, 328, 379, WRITE_VECTOR),
	CALL(sendto, 44, 369, SEND),
	CALL(sendmsg, 46, 370, SEND_MESSAGE),
	CALL(sendmmsg, 307, 345, SEND_MESSAGES),
	CALL(sendfile, 40, 187, SENDFILE),
	CALL(sendfile64, ABSENT, 239, SENDFILE),
	CALL(splice, 275, 313, SPLICE),
	CALL(copy_file_range, 326, 377, COPY),
	CALL(getrandom, 318, 355, RANDOM),
	TIMED(io_getevents, 208, 247, AIO_EVENTS, TIMESPEC, 4, 0),
	TIMED(io_pgetevents, 333, 385, AIO_EVENTS, TIMESPEC, 4, 0),
	TIMED(io_pgetevents_time64, ABSENT, 416, AIO_EVENTS, TIMESPEC64, 4, 0),
	TIMED(io_uring_enter, 426, 426, IO_URING, RING, 4, -ETIME),
};

static long number_of(const struct known_call *known, unsigned word)
{
	return word == 4 ? known->narrow : known->wide;
}

long call_number(enum syscall_kind kind, unsigned word)
{
	const struct known_call *known = known_calls;

	while (known->kind != kind)
		known++;
	return number_of(known, word);
}

struct thread_call call_identify(pid_t pid, pid_t tid, unsigned word, struct raw_syscall call)
{
	static const struct known_call other = { .kind = SYSCALL_OTHER };
	const struct known_call *known = &other;

	if (word == 4 && call.number == NARROW_SOCKETCALL)
		syscall_unpack_socketcall(tid, &call.number, call.args);
	if (word == 4 && call.number == NARROW_IPC && (uint16_t)call.args[0] == IPC_SEMTIMEDOP) {
		call.number = NARROW_SEMTIMEDOP;
		call.args[3] = call.args[5];
	}
	for (size_t i = 0; i < ARRAY_SIZE(known_calls) && known == &other && call.number >= 0; i++)
		if (number_of(&known_calls[i], word) == call.number)
			known = &known_calls[i];
	return (struct thread_call){ .pid = pid,
				     .tid = tid,
				     .word = word,
				     .call = call,
				     .kind = known->kind,
				     .known = known,
				     .descriptor.has_settings = true };
}

enum {
	MINOR_ZERO = 5,
	MINOR_FULL = 7,
	MINOR_RANDOM = 8,
	MINOR_URANDOM = 9
};

static enum descriptor_kind kind_of_device(dev_t device)
{
	unsigned group = major(device), member = minor(device);

	if (group == MEM_MAJOR && (member == MINOR_ZERO || member == MINOR_FULL ||
				   member == MINOR_RANDOM || member == MINOR_URANDOM))
		return DESCRIPTOR_ENDLESS;
	/* This end of a pseudo-terminal has no settings: those that it shows are the other's. */
	if (device == PTMX)
		return DESCRIPTOR_PIPE;
	if (group == TTY_MAJOR || group == TTYAUX_MAJOR || group == UNIX98_PTY_SLAVE_MAJOR)
		return DESCRIPTOR_TERMINAL;
	return DESCRIPTOR_DRIVER;
}

static bool read_socket_settings(int fd, bool is_output, struct fd_info *descriptor)
{
	struct timeval timeout;
	int least;

	if (getsockopt(fd, SOL_SOCKET, is_output ? SO_SNDTIMEO : SO_RCVTIMEO, &timeout,
		       &(socklen_t){ sizeof(timeout) }) != 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &least, &(socklen_t){ sizeof(least) }) != 0)
		return false;
	descriptor->timeout_ns = timespec_ns((struct timespec){
		.tv_sec = MIN(timeout.tv_sec, INT32_MAX), .tv_nsec = timeout.tv_usec * 1000 });
	descriptor->least = least;
	return true;
}

static bool read_terminal_settings(int fd, bool is_output, struct fd_info *descriptor)
{
	struct termios settings;

	if (tcgetattr(fd, &settings) != 0)
		return false;
	if (!is_output && !(settings.c_lflag & ICANON)) {
		descriptor->timeout_ns = settings.c_cc[VTIME] * TERMINAL_TICK_NS;
		descriptor->least = settings.c_cc[VMIN];
	}
	return true;
}

static struct fd_info descriptor_inspect(pid_t pid, pid_t tid, int fd, bool is_output)
{
	struct path path = path_printf("/proc/%d/fd/%d", tid, fd);
	struct fd_info descriptor = { .kind = DESCRIPTOR_FILE, .has_settings = true };
	AUTO_CLOSE int copy = -1;
	char protocol[32] = "";
	struct stat file;

	if (stat(path.text, &file) != 0)
		return descriptor;
	if (S_ISFIFO(file.st_mode))
		descriptor.kind = DESCRIPTOR_PIPE;
	if (S_ISCHR(file.st_mode))
		descriptor.kind = kind_of_device(file.st_rdev);
	if (descriptor.kind == DESCRIPTOR_TERMINAL) {
		copy = proc_borrow_descriptor(pid, tid, fd);
		if (copy < 0)
			copy = open(path.text, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
		descriptor.has_settings = read_terminal_settings(copy, is_output, &descriptor);
	} else if (S_ISSOCK(file.st_mode)) {
		getxattr(path.text, "system.sockprotoname", protocol, sizeof(protocol) - 1);
		descriptor.is_unix = starts_with(protocol, "UNIX");
		descriptor.kind = strstr(protocol, "TCP") || streq(protocol, "UNIX-STREAM") ?
					  DESCRIPTOR_STREAM :
					  DESCRIPTOR_DATAGRAMS;
		copy = proc_borrow_descriptor(pid, tid, fd);
		descriptor.has_settings = read_socket_settings(copy, is_output, &descriptor);
	}
	return descriptor;
}

void call_inspect(struct thread_call *call)
{
	enum syscall_kind kind = call->kind;
	const uint64_t *args = call->call.args;
	bool is_output =
		kind == SYSCALL_CONNECT || (kind >= SYSCALL_WRITE && kind <= SYSCALL_SENDFILE);

	if (kind < SYSCALL_ACCEPT || kind > SYSCALL_SPLICE)
		return;
	call->descriptor = descriptor_inspect(call->pid, call->tid, (int)args[0], is_output);
	call->is_from_pipe = kind == SYSCALL_SPLICE && call->descriptor.kind == DESCRIPTOR_PIPE;
	if (call->is_from_pipe)
		call->descriptor = descriptor_inspect(call->pid, call->tid, (int)args[2], true);
}

static struct call_timeout timeout_of_descriptor(const struct thread_call *call)
{
	const struct fd_info *descriptor = &call->descriptor;
	struct call_timeout timeout = { .is_set = descriptor->timeout_ns,
					.ns = descriptor->timeout_ns,
					.result = -EAGAIN };

	if (call->kind == SYSCALL_CONNECT && !descriptor->is_unix)
		timeout.result = -EINPROGRESS;
	if (descriptor->kind == DESCRIPTOR_TERMINAL) {
		/* With a least number of bytes, the time runs only from the first. */
		timeout.is_set &= !descriptor->least || call->call.result > 0;
		timeout.result = 0;
	}
	return timeout;
}

/* 0 if there is none, or if a restart does not move it. */
static uint64_t ring_timeout_address(const struct thread_call *call)
{
	uint64_t flags = call->call.args[3], address = 0;

	if ((flags & (RING_HAS_ARGUMENT | RING_TIME_IS_ABSOLUTE | RING_ARGUMENT_IS_REGISTERED)) ==
	    RING_HAS_ARGUMENT)
		peek(call->tid, call->call.args[4] + RING_TIMEOUT_OFFSET, &address,
		     sizeof(address));
	return address;
}

struct call_timeout call_timeout(const struct thread_call *call)
{
	const struct known_call *known = call->known;
	uint64_t argument = call->call.args[known->timeout_at], time[2];
	struct call_timeout timeout = { .result = known->timed_out };

	if (known->form == TIMEOUT_OF_DESCRIPTOR)
		return timeout_of_descriptor(call);
	if (known->form == TIMEOUT_MS) {
		timeout.is_set = (int32_t)argument >= 0;
		timeout.ns = (uint32_t)argument * NS_PER_MS;
		return timeout;
	}
	if (known->form == TIMEOUT_RING)
		argument = ring_timeout_address(call);
	timeout.is_set = peek_pair(call->tid, argument,
				   known->form == TIMEOUT_TIMESPEC ? call->word : 8, time) &&
			 time[0] <= INT32_MAX;
	timeout.ns = time[0] * NS_PER_SECOND + (uint32_t)time[1];
	return timeout;
}

bool call_bears_stop(struct thread_call *call)
{
	if (call->kind != SYSCALL_READ)
		return call->call.number < 0 || call->kind == SYSCALL_HARMLESS;
	call_inspect(call);
	return call->descriptor.kind == DESCRIPTOR_PIPE;
}
