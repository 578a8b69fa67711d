#include "recorder/ptrace/repair.h"

#include <errno.h>
#include <linux/net.h>
#include <sys/socket.h>
#include <sys/sysmacros.h>
#include <sys/uio.h>
#include <sys/xattr.h>

#include "base/io.h"
#include "recorder/ptrace/proc.h"

/* The kernel's own results, which only a tracer sees. */
#define ERESTARTSYS 512
#define ERESTARTNOHAND 514
#define ERESTART_RESTARTBLOCK 516

#define SOCKET_CALL 102
#define MEMORY_DEVICES 1 /* the major number of /dev/zero and /dev/urandom */

enum timeout_form {
	TIMEOUT_UNSEEN,
	TIMEOUT_MS,
	TIMEOUT_TIMESPEC, /* of two words */
	TIMEOUT_TIMESPEC64,
};

enum transfer {
	TRANSFER_NONE,
	TRANSFER_READ,
	TRANSFER_RECEIVE,
	TRANSFER_RANDOM,
	TRANSFER_WRITE,
	TRANSFER_SEND,
	TRANSFER_WRITE_VECTOR,
	TRANSFER_SEND_MESSAGE,
};

/* A call that has done nothing if it fails with EINTR, and so may be made again. */
struct known_call {
	short wide, narrow; /* its numbers on x86-64 and i386 */
	enum transfer transfer;
	enum timeout_form form;
	unsigned timeout_at;
	int timed_out; /* the result */
};

static const struct known_call known_calls[] = {
	{ 1, 4, TRANSFER_WRITE },
	{ 44, 369, TRANSFER_SEND },
	{ 0, 3, TRANSFER_READ },
	{ 45, 371, TRANSFER_RECEIVE },
	{ 318, 355, TRANSFER_RANDOM },
	{ 20, 146, TRANSFER_WRITE_VECTOR },
	{ 46, 370, TRANSFER_SEND_MESSAGE },
	{ 232, 256, .form = TIMEOUT_MS, 3 },		     /* epoll_wait */
	{ 281, 319, .form = TIMEOUT_MS, 3 },		     /* epoll_pwait */
	{ 441, 441, .form = TIMEOUT_TIMESPEC64, 3 },	     /* epoll_pwait2 */
	{ 128, 177, .form = TIMEOUT_TIMESPEC, 2, -EAGAIN },  /* rt_sigtimedwait */
	{ -1, 421, .form = TIMEOUT_TIMESPEC64, 2, -EAGAIN }, /* rt_sigtimedwait_time64 */
	{ 220, -1, .form = TIMEOUT_TIMESPEC, 3, -EAGAIN },   /* semtimedop */
	{ -1, 420, .form = TIMEOUT_TIMESPEC64, 3, -EAGAIN }, /* semtimedop_time64 */
	{ 208, 247, .form = TIMEOUT_TIMESPEC, 4 },	     /* io_getevents */
	{ 426, 426 },					     /* io_uring_enter */
	{ 65, 117 },					     /* semop, ipc */
	/* These fail only on a socket that has a timeout. */
	{ 19, 145 },  /* readv */
	{ 40, 187 },  /* sendfile */
	{ -1, 239 },  /* sendfile64 */
	{ 42, 362 },  /* connect */
	{ 43, -1 },   /* accept */
	{ 47, 372 },  /* recvmsg */
	{ 275, 313 }, /* splice */
	{ 288, 364 }, /* accept4 */
	{ 299, 337 }, /* recvmmsg */
	{ 307, 345 }, /* sendmmsg */
};

static const struct known_call *const plain_write = &known_calls[0], *const plain_send =
									     &known_calls[1];

static long number_of(const struct known_call *known, unsigned word)
{
	return word == 4 ? known->narrow : known->wide;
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

static const struct known_call *find_call(pid_t tid, const struct thread_registers *registers,
					  struct call *call)
{
	if (!registers_call(registers, call))
		return NULL;
	if (registers->word == 4 && call->number == SOCKET_CALL)
		unpack_socket_call(tid, call);
	for (size_t i = 0; i < ARRAY_SIZE(known_calls); i++)
		if (number_of(&known_calls[i], registers->word) == call->number)
			return &known_calls[i];
	return NULL;
}

static bool is_interruption(int64_t result)
{
	return result == -EINTR || (result <= -ERESTARTSYS && result >= -ERESTART_RESTARTBLOCK);
}

bool stop_broke_sleep(const struct stop *stop)
{
	struct call call;

	return registers_call(&stop->registers, &call) && is_interruption(call.result);
}

/* 0 if there is none. */
static uint64_t deadline_of(pid_t tid, const struct stop *stop, const struct known_call *known,
			    const struct call *call)
{
	uint64_t timeout = call->args[known->timeout_at], time[2];
	unsigned word = known->form == TIMEOUT_TIMESPEC ? stop->registers.word : 8;

	if (known->form == TIMEOUT_MS)
		return (int32_t)timeout < 0 ? 0 :
					      stop->asleep_since + (uint32_t)timeout * NS_PER_MS;
	if (!known->form || !peek_pair(tid, timeout, word, time) || time[0] > INT32_MAX)
		return 0;
	return stop->asleep_since + time[0] * NS_PER_SECOND + (uint32_t)time[1];
}

/* A restart begins the timeout anew, so the tracer keeps the old one and ends the call itself. */
static void restart_wait(struct repair *repair, pid_t tid, const struct stop *stop,
			 const struct known_call *known, const struct call *call)
{
	if (!repair->kind)
		*repair = (struct repair){ REPAIR_WAIT, deadline_of(tid, stop, known, call) };
	if (repair->deadline && stop->time >= repair->deadline) {
		registers_leave(tid, stop->registers, known->timed_out);
		*repair = (struct repair){ 0 };
	} else {
		/* If a handler is to run after all, the kernel turns this back into EINTR. */
		registers_return(tid, stop->registers, -ERESTARTNOHAND);
	}
}

static bool is_stream_socket(const char *path)
{
	char protocol[32] = "";

	getxattr(path, "system.sockprotoname", protocol, sizeof(protocol) - 1);
	return starts_with(protocol, "TCP") || streq(protocol, "UNIX-STREAM");
}

/* Whether the call, left alone, goes on until all is transferred or it would have to fail. */
static bool is_exhaustive(pid_t tid, enum transfer transfer, const struct call *call)
{
	struct path path = path_printf("/proc/%d/fd/%d", tid, (int)call->args[0]);
	struct stat file;

	if (transfer == TRANSFER_RANDOM)
		return true;
	if (transfer == TRANSFER_RECEIVE)
		return (call->args[3] & (MSG_WAITALL | MSG_PEEK)) == MSG_WAITALL &&
		       is_stream_socket(path.text);
	if (stat(path.text, &file) != 0)
		return false;
	if (transfer == TRANSFER_READ)
		return S_ISCHR(file.st_mode) && major(file.st_rdev) == MEMORY_DEVICES;
	return !S_ISREG(file.st_mode);
}

/* Sets the call's buffer to what is left of the first one of a vector that is not yet done. */
static bool seek_vector(pid_t tid, unsigned word, const uint64_t vector[2], uint64_t done,
			struct call *call)
{
	uint64_t part[2];

	for (uint64_t i = 0; i < vector[1] && peek_pair(tid, vector[0] + 2 * i * word, word, part);
	     i++) {
		if (done < part[1]) {
			call->args[1] = part[0] + done;
			call->args[2] = part[1] - done;
			return true;
		}
		done -= part[1];
	}
	return false;
}

/* Turns the original call into one for its next piece. False if there is none. */
static bool next_piece(const struct repair *repair, pid_t tid, struct call *call)
{
	const struct known_call *known = find_call(tid, &repair->original, call);
	uint64_t vector[2] = { call->args[1], call->args[2] };
	unsigned word = repair->original.word;
	uint64_t *buffer;

	if (!known)
		return false;
	if (known->transfer == TRANSFER_WRITE_VECTOR) {
		call->number = number_of(plain_write, word);
		return seek_vector(tid, word, vector, repair->done, call);
	}
	if (known->transfer == TRANSFER_SEND_MESSAGE) {
		*call = (struct call){ number_of(plain_send, word),
				       { call->args[0], [3] = call->args[2] } };
		return peek_pair(tid, vector[0] + (uint64_t)2 * word, word, vector) &&
		       seek_vector(tid, word, vector, repair->done, call);
	}
	buffer = &call->args[known->transfer != TRANSFER_RANDOM];
	if (repair->done >= buffer[1])
		return false;
	buffer[0] += repair->done;
	buffer[1] -= repair->done;
	return true;
}

static void continue_transfer(struct repair *repair, pid_t tid, const struct stop *stop,
			      bool is_last)
{
	bool goes_on = !is_last && (stop->cause == STOP_OURS || stop->cause == STOP_CALL);
	struct call call;

	if (stop->cause == STOP_CALL && registers_call(&stop->registers, &call)) {
		repair->done += MAX(call.result, 0);
		goes_on &= call.result > 0 || is_interruption(call.result);
	}
	if (goes_on && next_piece(repair, tid, &call)) {
		registers_repeat(tid, repair->original, &call);
		return;
	}
	registers_leave(tid, repair->original, (int64_t)repair->done);
	*repair = (struct repair){ 0 };
}

static void begin_transfer(struct repair *repair, pid_t tid, const struct stop *stop,
			   enum transfer transfer, const struct call *call)
{
	struct repair begun = { REPAIR_TRANSFER, .original = stop->registers, call->result };
	struct call piece;

	if (!next_piece(&begun, tid, &piece) || !is_exhaustive(tid, transfer, call))
		return;
	*repair = begun;
	registers_repeat(tid, stop->registers, &piece);
}

void repair_call(struct repair *repair, pid_t tid, const struct stop *stop, bool is_last)
{
	struct call call = { 0 };
	const struct known_call *known = find_call(tid, &stop->registers, &call);
	bool was_asked_for = stop->was_asked_for || repair->was_asked_on_entry;
	bool is_ours = stop->cause == STOP_OURS || (stop->cause == STOP_CALL && was_asked_for);

	bool is_signal = stop->cause == STOP_SIGNAL || stop->cause == STOP_GROUP;
	bool is_failed = known && (call.result == -EINTR ||
				   (repair->kind == REPAIR_WAIT && call.result == -ERESTARTNOHAND));

	if (stop->cause == STOP_EVENT) {
		*repair = (struct repair){ 0 };
	} else if (stop->cause == STOP_CALL && call.result == -ENOSYS) {
		repair->was_asked_on_entry = stop->was_asked_for;
	} else if (repair->kind == REPAIR_TRANSFER) {
		continue_transfer(repair, tid, stop, is_last);
	} else if (is_failed && (is_ours || (stop->cause == STOP_CALL && repair->kind))) {
		restart_wait(repair, tid, stop, known, &call);
	} else if (stop->cause != STOP_OURS || call.result > 0) {
		*repair = (struct repair){ 0 };
		/* A real signal does end these calls, and the stops that follow must leave that so.
		 */
		if (is_signal && known && (is_failed || call.result > 0))
			registers_leave(tid, stop->registers, is_failed ? -EINTR : call.result);
		else if (is_ours && known && known->transfer && call.result > 0 && !is_last)
			begin_transfer(repair, tid, stop, known->transfer, &call);
	}
}
