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
	{ .wide = 202, .narrow = 240, .kind = SYSCALL_HARMLESS },    /* futex */
	{ .wide = ABSENT, .narrow = 422, .kind = SYSCALL_HARMLESS }, /* futex_time64 */
	{ .wide = 219, .kind = SYSCALL_HARMLESS },		     /* restart_syscall */
	{ .wide = 35, .narrow = 162, .kind = SYSCALL_HARMLESS },     /* nanosleep */
	{ .wide = 230, .narrow = 267, .kind = SYSCALL_HARMLESS },    /* clock_nanosleep */
	{ .wide = ABSENT, .narrow = 407, .kind = SYSCALL_HARMLESS }, /* clock_nanosleep_time64 */
	{ .wide = 7, .narrow = 168, .kind = SYSCALL_HARMLESS },	     /* poll */
	{ .wide = 271, .narrow = 309, .kind = SYSCALL_HARMLESS },    /* ppoll */
	{ .wide = 23, .narrow = 142, .kind = SYSCALL_HARMLESS },     /* select */
	{ .wide = 270, .narrow = 308, .kind = SYSCALL_HARMLESS },    /* pselect6 */
	{ .wide = ABSENT, .narrow = 414, .kind = SYSCALL_HARMLESS }, /* ppoll_time64 */
	{ .wide = ABSENT, .narrow = 413, .kind = SYSCALL_HARMLESS }, /* pselect6_time64 */
	{ .wide = 61, .narrow = 114, .kind = SYSCALL_HARMLESS },     /* wait4 */
	{ .wide = 247, .narrow = 284, .kind = SYSCALL_HARMLESS },    /* waitid */
	{ .wide = 34, .narrow = 29, .kind = SYSCALL_HARMLESS },	     /* pause */
	{ .wide = 130, .narrow = 179, .kind = SYSCALL_HARMLESS },    /* rt_sigsuspend */

	{ .wide = 232,
	  .narrow = 256,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_MS,
	  .timeout_at = 3 }, /* epoll_wait */
	{ .wide = 281,
	  .narrow = 319,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_MS,
	  .timeout_at = 3 }, /* epoll_pwait */
	{ .wide = 441,
	  .narrow = 441,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_TIMESPEC64,
	  .timeout_at = 3 }, /* epoll_pwait2 */
	{ .wide = 128,
	  .narrow = 177,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_TIMESPEC,
	  .timeout_at = 2,
	  .timed_out = -EAGAIN }, /* rt_sigtimedwait */
	{ .wide = ABSENT,
	  .narrow = 421,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_TIMESPEC64,
	  .timeout_at = 2,
	  .timed_out = -EAGAIN },				/* rt_sigtimedwait_time64 */
	{ .wide = 65, .narrow = ABSENT, .kind = SYSCALL_WAIT }, /* semop */
	{ .wide = 220,
	  .narrow = NARROW_SEMTIMEDOP,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_TIMESPEC,
	  .timeout_at = 3,
	  .timed_out = -EAGAIN },
	{ .wide = ABSENT,
	  .narrow = 420,
	  .kind = SYSCALL_WAIT,
	  .form = TIMEOUT_TIMESPEC64,
	  .timeout_at = 3,
	  .timed_out = -EAGAIN }, /* semtimedop_time64 */

	{ .wide = 3, .narrow = 6, .kind = SYSCALL_CLOSE },
	{ .wide = 16, .narrow = 54, .kind = SYSCALL_IOCTL },
	{ .wide = 43, .narrow = ABSENT, .kind = SYSCALL_ACCEPT },
	{ .wide = 288, .narrow = 364, .kind = SYSCALL_ACCEPT }, /* accept4 */
	{ .wide = 42, .narrow = 362, .kind = SYSCALL_CONNECT },

	{ .narrow = 3, .kind = SYSCALL_READ },
	{ .wide = 17, .narrow = 180, .kind = SYSCALL_READ }, /* pread64 */
	{ .wide = 19, .narrow = 145, .kind = SYSCALL_READ_VECTOR },
	{ .wide = 295, .narrow = 333, .kind = SYSCALL_READ_VECTOR }, /* preadv */
	{ .wide = 327, .narrow = 378, .kind = SYSCALL_READ_VECTOR }, /* preadv2 */
	{ .wide = 45, .narrow = 371, .kind = SYSCALL_RECEIVE },
	{ .wide = 47, .narrow = 372, .kind = SYSCALL_RECEIVE_MESSAGE },
	{ .wide = 299, .narrow = 337, .kind = SYSCALL_RECEIVE_MESSAGES },
	{ .wide = ABSENT, .narrow = 417, .kind = SYSCALL_RECEIVE_MESSAGES }, /* recvmmsg_time64 */
	{ .wide = 1, .narrow = 4, .kind = SYSCALL_WRITE },
	{ .wide = 18, .narrow = 181, .kind = SYSCALL_WRITE }, /* pwrite64 */
	{ .wide = 20, .narrow = 146, .kind = SYSCALL_WRITE_VECTOR },
	{ .wide = 296, .narrow = 334, .kind = SYSCALL_WRITE_VECTOR }, /* pwritev */
	{ .wide = 328, .narrow = 379, .kind = SYSCALL_WRITE_VECTOR }, /* pwritev2 */
	{ .wide = 44, .narrow = 369, .kind = SYSCALL_SEND },
	{ .wide = 46, .narrow = 370, .kind = SYSCALL_SEND_MESSAGE },
	{ .wide = 307, .narrow = 345, .kind = SYSCALL_SEND_MESSAGES },
	{ .wide = 40, .narrow = 187, .kind = SYSCALL_SENDFILE },
	{ .wide = ABSENT, .narrow = 239, .kind = SYSCALL_SENDFILE }, /* sendfile64 */
	{ .wide = 275, .narrow = 313, .kind = SYSCALL_SPLICE },
	{ .wide = 326, .narrow = 377, .kind = SYSCALL_COPY },
	{ .wide = 318, .narrow = 355, .kind = SYSCALL_RANDOM },
	{ .wide = 208,
	  .narrow = 247,
	  .kind = SYSCALL_AIO_EVENTS,
	  .form = TIMEOUT_TIMESPEC,
	  .timeout_at = 4 },
	{ .wide = 333,
	  .narrow = 385,
	  .kind = SYSCALL_AIO_EVENTS,
	  .form = TIMEOUT_TIMESPEC,
	  .timeout_at = 4 }, /* io_pgetevents */
	{ .wide = ABSENT,
	  .narrow = 416,
	  .kind = SYSCALL_AIO_EVENTS,
	  .form = TIMEOUT_TIMESPEC64,
	  .timeout_at = 4 }, /* io_pgetevents_time64 */
	{ .wide = 426,
	  .narrow = 426,
	  .kind = SYSCALL_IO_URING,
	  .form = TIMEOUT_RING,
	  .timeout_at = 4,
	  .timed_out = -ETIME },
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
	} direct[] = { [SYS_CONNECT] = { .number = 362, .arguments = 3 },
		       [SYS_ACCEPT] = { .number = 364, .arguments = 3 },
		       [SYS_SEND] = { .number = 369, .arguments = 4 },
		       [SYS_RECV] = { .number = 371, .arguments = 4 },
		       [SYS_SENDTO] = { .number = 369, .arguments = 6 },
		       [SYS_RECVFROM] = { .number = 371, .arguments = 6 },
		       [SYS_SENDMSG] = { .number = 370, .arguments = 3 },
		       [SYS_RECVMSG] = { .number = 372, .arguments = 3 },
		       [SYS_ACCEPT4] = { .number = 364, .arguments = 4 },
		       [SYS_RECVMMSG] = { .number = 337, .arguments = 5 },
		       [SYS_SENDMMSG] = { .number = 345, .arguments = 4 } };
	uint32_t args[ARRAY_SIZE(call->args)] = {};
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
