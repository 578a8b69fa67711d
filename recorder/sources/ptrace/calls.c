#include "recorder/sources/ptrace/calls.h"

#include <errno.h>
#include <linux/net.h>

#include "recorder/sources/ptrace/proc.h"

#define NARROW_SOCKETCALL 102
#define NARROW_IPC 117
#define IPC_SEMTIMEDOP 4
#define NARROW_SEMTIMEDOP 0x7000 /* it has no number of its own */
#define ABSENT (-2)

/* Of io_uring_enter. */
#define RING_HAS_ARGUMENT 0x08
#define RING_TIME_IS_ABSOLUTE 0x20
#define RING_ARGUMENT_IS_REGISTERED 0x40
#define RING_TIMEOUT_OFFSET 16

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

static const struct known_call known_calls[] = {
	{ 202, 240, SYSCALL_HARMLESS },	   /* futex */
	{ ABSENT, 422, SYSCALL_HARMLESS }, /* futex_time64 */
	{ 219, 0, SYSCALL_HARMLESS },	   /* restart_syscall */
	{ 35, 162, SYSCALL_HARMLESS },	   /* nanosleep */
	{ 230, 267, SYSCALL_HARMLESS },	   /* clock_nanosleep */
	{ ABSENT, 407, SYSCALL_HARMLESS }, /* clock_nanosleep_time64 */
	{ 7, 168, SYSCALL_HARMLESS },	   /* poll */
	{ 271, 309, SYSCALL_HARMLESS },	   /* ppoll */
	{ 23, 142, SYSCALL_HARMLESS },	   /* select */
	{ 270, 308, SYSCALL_HARMLESS },	   /* pselect6 */
	{ ABSENT, 414, SYSCALL_HARMLESS }, /* ppoll_time64 */
	{ ABSENT, 413, SYSCALL_HARMLESS }, /* pselect6_time64 */
	{ 61, 114, SYSCALL_HARMLESS },	   /* wait4 */
	{ 247, 284, SYSCALL_HARMLESS },	   /* waitid */
	{ 34, 29, SYSCALL_HARMLESS },	   /* pause */
	{ 130, 179, SYSCALL_HARMLESS },	   /* rt_sigsuspend */

	{ 232, 256, SYSCALL_WAIT, TIMEOUT_MS, 3 },		       /* epoll_wait */
	{ 281, 319, SYSCALL_WAIT, TIMEOUT_MS, 3 },		       /* epoll_pwait */
	{ 441, 441, SYSCALL_WAIT, TIMEOUT_TIMESPEC64, 3 },	       /* epoll_pwait2 */
	{ 128, 177, SYSCALL_WAIT, TIMEOUT_TIMESPEC, 2, -EAGAIN },      /* rt_sigtimedwait */
	{ ABSENT, 421, SYSCALL_WAIT, TIMEOUT_TIMESPEC64, 2, -EAGAIN }, /* rt_sigtimedwait_time64 */
	{ 65, ABSENT, SYSCALL_WAIT },				       /* semop */
	{ 220, NARROW_SEMTIMEDOP, SYSCALL_WAIT, TIMEOUT_TIMESPEC, 3, -EAGAIN },
	{ ABSENT, 420, SYSCALL_WAIT, TIMEOUT_TIMESPEC64, 3, -EAGAIN }, /* semtimedop_time64 */

	{ 3, 6, SYSCALL_CLOSE },
	{ 16, 54, SYSCALL_IOCTL },
	{ 43, ABSENT, SYSCALL_ACCEPT },
	{ 288, 364, SYSCALL_ACCEPT }, /* accept4 */
	{ 42, 362, SYSCALL_CONNECT },

	{ 0, 3, SYSCALL_READ },
	{ 17, 180, SYSCALL_READ }, /* pread64 */
	{ 19, 145, SYSCALL_READ_VECTOR },
	{ 295, 333, SYSCALL_READ_VECTOR }, /* preadv */
	{ 327, 378, SYSCALL_READ_VECTOR }, /* preadv2 */
	{ 45, 371, SYSCALL_RECEIVE },
	{ 47, 372, SYSCALL_RECEIVE_MESSAGE },
	{ 299, 337, SYSCALL_RECEIVE_MESSAGES },
	{ ABSENT, 417, SYSCALL_RECEIVE_MESSAGES }, /* recvmmsg_time64 */
	{ 1, 4, SYSCALL_WRITE },
	{ 18, 181, SYSCALL_WRITE }, /* pwrite64 */
	{ 20, 146, SYSCALL_WRITE_VECTOR },
	{ 296, 334, SYSCALL_WRITE_VECTOR }, /* pwritev */
	{ 328, 379, SYSCALL_WRITE_VECTOR }, /* pwritev2 */
	{ 44, 369, SYSCALL_SEND },
	{ 46, 370, SYSCALL_SEND_MESSAGE },
	{ 307, 345, SYSCALL_SEND_MESSAGES },
	{ 40, 187, SYSCALL_SENDFILE },
	{ ABSENT, 239, SYSCALL_SENDFILE }, /* sendfile64 */
	{ 275, 313, SYSCALL_SPLICE },
	{ 326, 377, SYSCALL_COPY },
	{ 318, 355, SYSCALL_RANDOM },
	{ 208, 247, SYSCALL_AIO_EVENTS, TIMEOUT_TIMESPEC, 4 },
	{ 333, 385, SYSCALL_AIO_EVENTS, TIMEOUT_TIMESPEC, 4 },	    /* io_pgetevents */
	{ ABSENT, 416, SYSCALL_AIO_EVENTS, TIMEOUT_TIMESPEC64, 4 }, /* io_pgetevents_time64 */
	{ 426, 426, SYSCALL_IO_URING, TIMEOUT_RING, 4, -ETIME },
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

/* On i386, libc makes all calls on sockets through one, with their arguments in memory. */
static void unpack_socket_call(pid_t tid, struct call *call)
{
	static const struct {
		short number, arguments;
	} direct[] = { [SYS_CONNECT] = { 362, 3 }, [SYS_ACCEPT] = { 364, 3 },
		       [SYS_SEND] = { 369, 4 },	   [SYS_RECV] = { 371, 4 },
		       [SYS_SENDTO] = { 369, 6 },  [SYS_RECVFROM] = { 371, 6 },
		       [SYS_SENDMSG] = { 370, 3 }, [SYS_RECVMSG] = { 372, 3 },
		       [SYS_ACCEPT4] = { 364, 4 }, [SYS_RECVMMSG] = { 337, 5 },
		       [SYS_SENDMMSG] = { 345, 4 } };
	uint32_t args[ARRAY_SIZE(call->args)] = { 0 };
	uint64_t which = call->args[0];

	if (which >= ARRAY_SIZE(direct) ||
	    !peek(tid, call->args[1], args, direct[which].arguments * sizeof(*args)))
		return;
	call->number = direct[which].number;
	for (size_t i = 0; i < ARRAY_SIZE(args); i++)
		call->args[i] = args[i];
}

struct thread_call call_identify(pid_t pid, pid_t tid, unsigned word, struct call call)
{
	static const struct known_call other = { .kind = SYSCALL_OTHER };
	const struct known_call *known = &other;

	if (word == 4 && call.number == NARROW_SOCKETCALL)
		unpack_socket_call(tid, &call);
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
	const struct descriptor *descriptor = &call->descriptor;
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
