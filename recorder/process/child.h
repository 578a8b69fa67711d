/* Runs the command as if tr were not there: its signals, limits and exit status pass through. */
#pragma once

#include <signal.h>
#include <sys/resource.h>

#include "base/error.h"

#define STATUS_SIGNALED 128

/* What tr changes about its own process, and must put back in the command's. */
struct supervisor {
	int signal_fd;
	sigset_t mask;
	struct sigaction on_child;
	bool ignores_setxid;
	struct rlimit files;
	int interruption; /* the last signal that asked us to stop, or 0 */
	bool keeps_request, has_request;
};

/* Must be called before any thread is started. Signals stay blocked until the process ends. */
bool supervisor_start(struct supervisor *supervisor, struct error *err);
/* From now on SIGUSR2 is a request to us, and is not passed on. */
void supervisor_keep_request(struct supervisor *supervisor);
bool supervisor_take_request(struct supervisor *supervisor);
/* For when there is no command: takes in the signals, and tells whether one has asked us to stop.
 */
bool supervisor_poll(struct supervisor *supervisor);
/* Asks the scheduler to run us promptly, so that rings are emptied and files opened in time. */
void supervisor_hurry(void);

struct child {
	struct supervisor *supervisor;
	pid_t pid;  /* 0 once it has been reaped */
	int gate;   /* a socket: the child waits on it, and reports a failed exec through it */
	int status; /* as a shell would give it */
	struct rusage usage;
};

enum child_output {
	OUTPUT_SHARED,
	OUTPUT_TO_STDERR, /* standard output is needed for something else */
};

struct launch {
	char *const *argv, *const *environment;
	enum child_output output;
	int inherited_fd; /* or -1 */
};

/* Forks, and holds the child back. */
bool child_fork(struct child *child, struct supervisor *supervisor, const struct launch *launch,
		struct error *err);
/* Lets it exec. False, with errno set, if it cannot; it has ended then. */
bool child_release(struct child *child);
/* Passes on signals that were meant for the command, and tells whether it has ended. */
bool child_poll(struct child *child);
/* Waits for its end. One that was never released ends at once. */
void child_wait(struct child *child);
