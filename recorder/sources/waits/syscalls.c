#include "recorder/sources/waits/syscalls.h"

#include <linux/net.h>

#include "recorder/process/peek.h"

#define ABSENT (-1)

/* The name is there for the reader. */
#define CALL(name, on_x86_64, on_i386, on_aarch64, waits)                                          \
	{                                                                                          \
		.x86_64 = (on_x86_64), .narrow = (on_i386), .aarch64 = (on_aarch64),               \
		.form = WAITS_##waits                                                              \
	}

static const struct waiting_call {
	short x86_64, narrow, aarch64;
	enum wait_form form;
} waiting_calls[] = {
	CALL(futex, 202, 240, 98, IN_FUTEX),
	CALL(futex_time64, ABSENT, 422, ABSENT, IN_FUTEX),

	CALL(nanosleep, 35, 162, 101, IN_SLEEP),
	CALL(clock_nanosleep, 230, 267, 115, IN_SLEEP),
	CALL(clock_nanosleep_time64, ABSENT, 407, ABSENT, IN_SLEEP),
	CALL(sync, 162, 36, 81, IN_SYNC),
	CALL(syncfs, 306, 344, 267, IN_SYNC),

	CALL(wait4, 61, 114, 260, IN_WAITPID),
	CALL(waitpid, ABSENT, 7, ABSENT, IN_WAITPID),
	CALL(waitid, 247, 284, 95, IN_WAITID),
	CALL(rt_sigsuspend, 130, 179, 133, FOR_SIGNAL),
	CALL(vfork, 58, 190, ABSENT, IN_VFORK),
	CALL(clone, 56, 120, 220, IN_CLONE),
	CALL(clone3, 435, 435, 435, IN_CLONE3),

	CALL(poll, 7, 168, ABSENT, IN_POLL),
	CALL(ppoll, 271, 309, 73, IN_PPOLL),
	CALL(ppoll_time64, ABSENT, 414, ABSENT, IN_PPOLL),
	CALL(select, 23, 142, ABSENT, IN_SELECT),
	CALL(pselect6, 270, 308, 72, IN_SELECT),
	CALL(pselect6_time64, ABSENT, 413, ABSENT, IN_SELECT),
	CALL(epoll_wait, 232, 256, ABSENT, IN_EPOLL),
	CALL(epoll_pwait, 281, 319, 22, IN_EPOLL),
	CALL(epoll_pwait2, 441, 441, 441, IN_EPOLL),

	CALL(read, 0, 3, 63, ON_DESCRIPTOR),
	CALL(write, 1, 4, 64, ON_DESCRIPTOR),
	CALL(pread64, 17, 180, 67, ON_DESCRIPTOR),
	CALL(pwrite64, 18, 181, 68, ON_DESCRIPTOR),
	CALL(readv, 19, 145, 65, ON_DESCRIPTOR),
	CALL(writev, 20, 146, 66, ON_DESCRIPTOR),
	CALL(preadv, 295, 333, 69, ON_DESCRIPTOR),
	CALL(pwritev, 296, 334, 70, ON_DESCRIPTOR),
	CALL(preadv2, 327, 378, 286, ON_DESCRIPTOR),
	CALL(pwritev2, 328, 379, 287, ON_DESCRIPTOR),
	CALL(accept, 43, ABSENT, 202, ON_DESCRIPTOR),
	CALL(accept4, 288, 364, 242, ON_DESCRIPTOR),
	CALL(connect, 42, 362, 203, ON_DESCRIPTOR),
	CALL(recvfrom, 45, 371, 207, ON_DESCRIPTOR),
	CALL(recvmsg, 47, 372, 212, ON_DESCRIPTOR),
	CALL(recvmmsg, 299, 337, 243, ON_DESCRIPTOR),
	CALL(recvmmsg_time64, ABSENT, 417, ABSENT, ON_DESCRIPTOR),
	CALL(sendto, 44, 369, 206, ON_DESCRIPTOR),
	CALL(sendmsg, 46, 370, 211, ON_DESCRIPTOR),
	CALL(sendmmsg, 307, 345, 269, ON_DESCRIPTOR),
	CALL(fsync, 74, 118, 82, ON_DESCRIPTOR),
	CALL(fdatasync, 75, 148, 83, ON_DESCRIPTOR),
	CALL(sync_file_range, 277, 314, 84, ON_DESCRIPTOR),
	CALL(fallocate, 285, 324, 47, ON_DESCRIPTOR),
	CALL(ftruncate, 77, 93, 46, ON_DESCRIPTOR),
	CALL(ftruncate64, ABSENT, 194, ABSENT, ON_DESCRIPTOR),
	CALL(readahead, 187, 225, 213, ON_DESCRIPTOR),
	CALL(getdents64, 217, 220, 61, ON_DESCRIPTOR),
	CALL(ioctl, 16, 54, 29, ON_DESCRIPTOR),
	CALL(vmsplice, 278, 316, 75, ON_DESCRIPTOR),
	CALL(mq_timedsend, 242, 279, 182, ON_DESCRIPTOR),
	CALL(mq_timedreceive, 243, 280, 183, ON_DESCRIPTOR),
	CALL(io_uring_enter, 426, 426, 426, ON_DESCRIPTOR),
	CALL(sendfile, 40, 187, 71, ON_FIRST_AND_SECOND),
	CALL(sendfile64, ABSENT, 239, ABSENT, ON_FIRST_AND_SECOND),
	CALL(tee, 276, 315, 77, ON_FIRST_AND_SECOND),
	CALL(splice, 275, 313, 76, ON_FIRST_AND_THIRD),
	CALL(copy_file_range, 326, 377, 285, ON_FIRST_AND_THIRD),

	CALL(flock, 73, 143, 32, IN_FLOCK),
	CALL(fcntl, 72, 55, 25, IN_FCNTL),
	CALL(fcntl64, ABSENT, 221, ABSENT, IN_FCNTL),
	CALL(open, 2, 5, ABSENT, IN_OPEN),
	CALL(creat, 85, 8, ABSENT, IN_OPEN),
	CALL(openat, 257, 295, 56, IN_OPENAT),
	CALL(openat2, 437, 437, 437, IN_OPENAT),
};

static long number_here(const struct waiting_call *known, bool is_32_bit)
{
#if defined(__x86_64__) || defined(__i386__)
	return is_32_bit ? known->narrow : known->x86_64;
#elif defined(__aarch64__)
	return is_32_bit ? ABSENT : known->aarch64;
#else
	(void)known;
	(void)is_32_bit;
	return ABSENT;
#endif
}

enum wait_form syscall_wait_form(const struct blocked_call *call)
{
	for (size_t i = 0; i < ARRAY_SIZE(waiting_calls) && call->number >= 0; i++)
		if (number_here(&waiting_calls[i], call->is_32_bit) == call->number)
			return waiting_calls[i].form;
	return WAITS_UNKNOWN;
}

void syscall_unpack_socketcall(pid_t tid, long *number, uint64_t arguments[CALL_ARGUMENTS])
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
	uint32_t packed[CALL_ARGUMENTS] = {};
	uint64_t which = arguments[0];

	if (which >= ARRAY_SIZE(direct) ||
	    !peek(tid, arguments[1], packed, direct[which].arguments * sizeof(*packed)))
		return;
	*number = direct[which].number;
	for (size_t i = 0; i < CALL_ARGUMENTS; i++)
		arguments[i] = packed[i];
}
