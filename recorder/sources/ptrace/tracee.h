/* A traced thread, and what /proc says of it. */
#pragma once

#include "recorder/sources/ptrace/repair.h"
#include "recorder/sources/ptrace/space.h"
#include "recorder/sources/waits/blocked_call.h"

#define SLEEP_SITES 8

struct thread_times {
	/* The first lags while the thread runs, and the second while it waits for a CPU. */
	uint64_t cpu_ns, delay_ns;
	uint64_t turns; /* how often it was given a CPU; 0 if the kernel does not count */
};

struct thread_status {
	char state;
	char comm[COMM_SIZE];
	unsigned cpu;
	uint64_t cpu_ns; /* in coarse steps */
	uint64_t ignored_signals, caught_signals;
};

/* All is 0 if the thread may not be looked into. */
struct sleep_place {
	struct raw_syscall call; /* its number is negative outside one */
	uint64_t sp, pc;
};

/* Whether a thread waits for its CPU only because the tracer has taken that. */
enum displacement {
	DISPLACED_NOT,
	DISPLACED_BY_TIMER,
	/* The tracer had to wait, and may have got its turn because the thread woke another. */
	DISPLACED_LATE,
};

/* A stack that is kept, as time may yet be charged to it. */
struct kept_capture {
	bool is_taken, stands_in;
	struct capture capture;
	uint64_t sp, pc;
	struct buffer stack; /* then any other stack, then the chain */
	struct buffer python_frames;
	uint64_t version; /* of the address space */
};

struct wait_reason {
	struct blocked_call call;
	struct wait_cause cause;
	uint64_t since, reviewed_at;
	uint64_t offered_at; /* when its holder's stack was last known */
};

struct tracee {
	pid_t pid, tid;
	pid_t parent; /* its own process, unless it is the first thread */
	struct tracee_space *space;
	int times_fd, status_fd;
	struct thread_status status;
	struct thread_times times;
	long preemptions, sleeps_and_stops;

	bool is_interrupted;		/* it was asked to stop, and has not yet */
	enum displacement displacement; /* when it was asked */
	bool is_held;			/* by job control */
	bool is_exiting;
	bool is_chosen;	  /* if not, it is traced only so that its signals do no harm */
	bool has_program; /* false for tr's own child, until it execs */
	struct call_repair repair;
	struct thread_registers registers; /* at its last stop */
	uint64_t resumed_at;
	uint64_t ignored_at; /* when it last got a signal that it ignores */

	/* The sampler's. */
	char announced_comm[COMM_SIZE];
	bool was_asleep;
	uint64_t active_at; /* when it was last found to have run */
	uint64_t rests_until;
	uint64_t least_rest_ns; /* what is left of that for its recent deepest stack */
	uint64_t copy_ns;	/* what its stacks have lately taken to copy, if it runs Python */
	uint64_t paid_until;	/* it is not stopped before that, for what the last stops took */
	struct thread_times stopped_with;
	int64_t cpu_charged;
	uint64_t adopted_at;   /* 0 after its first stop */
	uint64_t unseen_since; /* its last sample, or the last time that it was found not to run */
	uint64_t look_gap_ns;  /* in a crowd, since the last look that found it asleep */
	bool was_sampled;      /* in this program; in a crowd, since it slept */
	bool is_due;	       /* it was found running in a call, and left alone */
	uint64_t delay_charged;
	uint64_t
		off_charged; /* the time less that on a CPU or waiting for one, as far as charged */
	uint64_t looked_at;  /* up to when it is charged, or known not to have been blocked */
	uint64_t seen_at;
	uint64_t busy_before;	/* its time on a CPU or waiting for one, when it fell asleep */
	uint64_t off_at_stop;	/* the same time as off_charged, at its last stop */
	uint64_t slept_in_turn; /* after which it was last recognized as blocked */
	uint64_t blocked_ns;	/* of being blocked, that is yet to be sent */
	struct kept_capture running;
	struct kept_capture sleep_sites[SLEEP_SITES]; /* where it has blocked lately */
	size_t sleep_sites_taken;
	struct kept_capture *blocked; /* the one of them that it is in now, if any */
	struct wait_reason reason;    /* for that */
	uint64_t sliced_waits;
	bool is_sliced;	      /* a part of this wait has been sent */
	long stopped_in_call; /* the last, plus 1 */
};

/* NULL when out of memory. It has no space yet. */
struct tracee *tracee_new(pid_t tid);
void tracee_free(struct tracee *tracee);
/* For a thread that execs, and so takes over the id of its process. */
void tracee_become_leader(struct tracee *tracee);

/* Asks it to stop, unless it has been asked or is held. */
void tracee_interrupt(struct tracee *tracee);
/* For a thread that has not yet stopped: takes the size of its words from its program's file. */
void tracee_assume_word(struct tracee *tracee);

/* Both leave what they cannot read as it was. */
void tracee_read_times(struct tracee *tracee);
void tracee_read_status(struct tracee *tracee);
/* When it last ran, in milliseconds of its CPU's clock; or 0 if the kernel does not say. */
double tracee_read_last_run(const struct tracee *tracee);
/* Whether it has had its CPU taken from it since this was last asked. */
bool tracee_was_preempted(struct tracee *tracee);
/* Of a stopped thread: whether it has not slept since this was asked at its last stop. */
bool tracee_has_only_stopped(struct tracee *tracee);
/* Of a thread that sleeps, without waking it. False if it does not. */
bool tracee_read_place(const struct tracee *tracee, struct sleep_place *place);
/* Whether the signal would be discarded if the thread were not traced. */
bool tracee_ignores(struct tracee *tracee, int signal);
