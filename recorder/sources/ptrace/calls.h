/* The system calls of x86-64 and i386, by what a stop does to them. */
#pragma once

#include "recorder/sources/ptrace/thread.h"

enum syscall_kind {
	SYSCALL_OTHER,	  /* taken to have done nothing if it was interrupted */
	SYSCALL_HARMLESS, /* the kernel takes it up again exactly where it was */
	SYSCALL_WAIT,
	SYSCALL_CLOSE, /* it has had its effect though it failed */
	SYSCALL_IOCTL,
	SYSCALL_ACCEPT,
	SYSCALL_CONNECT,

	/* Transfers, which return early if they had begun. */
	SYSCALL_FIRST_TRANSFER,
	SYSCALL_READ = SYSCALL_FIRST_TRANSFER,
	SYSCALL_READ_VECTOR,
	SYSCALL_RECEIVE,
	SYSCALL_RECEIVE_MESSAGE,
	SYSCALL_RECEIVE_MESSAGES,
	SYSCALL_WRITE,
	SYSCALL_WRITE_VECTOR,
	SYSCALL_SEND,
	SYSCALL_SEND_MESSAGE,
	SYSCALL_SEND_MESSAGES,
	SYSCALL_SENDFILE,
	SYSCALL_SPLICE,
	SYSCALL_COPY,
	SYSCALL_RANDOM,
	SYSCALL_AIO_EVENTS,
	SYSCALL_IO_URING,
};

/* What a descriptor leads to, as far as that decides how long a call on it lasts. */
enum descriptor_kind {
	DESCRIPTOR_FILE, /* or anything else that is none of the following */
	DESCRIPTOR_PIPE,
	DESCRIPTOR_STREAM,
	DESCRIPTOR_DATAGRAMS,
	DESCRIPTOR_ENDLESS, /* /dev/zero and its like */
	DESCRIPTOR_TERMINAL,
	DESCRIPTOR_DRIVER,
};

struct fd_info {
	enum descriptor_kind kind;
	bool is_unix;
	bool has_settings;   /* false if the following are withheld, as Docker's filter does */
	uint64_t timeout_ns; /* or 0 */
	uint64_t least;	     /* bytes that a read waits for */
};

/* A call, and who makes it. */
struct thread_call {
	pid_t pid, tid;
	unsigned word;
	struct raw_syscall
		call; /* i386's socketcall and ipc are given as the calls that they stand for */
	enum syscall_kind kind;
	const struct known_call *known;
	/* Set by call_inspect(). For splice from a pipe, it is the other end. */
	struct fd_info descriptor;
	bool is_from_pipe;
};

struct call_timeout {
	bool is_set;
	uint64_t ns;
	int result; /* when it runs out */
};

struct thread_call call_identify(pid_t pid, pid_t tid, unsigned word, struct raw_syscall call);
/* Looks at the descriptor that the call may wait for, if there is one. */
void call_inspect(struct thread_call *call);
/* Of a call that was inspected. */
struct call_timeout call_timeout(const struct thread_call *call);
/* Whether a thread that sleeps in it can be stopped, and needs no repair. */
bool call_bears_stop(struct thread_call *call);
/* The number of the plainest call of a kind. */
long call_number(enum syscall_kind kind, unsigned word);
