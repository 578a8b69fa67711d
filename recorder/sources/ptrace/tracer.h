/*
 * The process that traces. It is apart from the recorder so that the program never waits for one
 * that is busy, stopped by Ctrl-Z or killed, and so that the command's parent sees of it only what
 * any parent sees.
 */
#pragma once

#include "recorder/sources/ptrace/adoption.h"

#define TRACER_NAME "tr-tracer"

struct invitation;

struct tracer_settings {
	struct sampler_settings sampler;
	const struct record_target *target;
	const struct invitation
		*invitation; /* for the programs that the agent can enter, or NULL */
	/* Stacks of markers are taken at any time, so mappings must be known as they are made. */
	bool follows_calls;
	atomic_bool *is_behind; /* for its outbox, in shared memory */
};

/*
 * For a new process, with two sockets. Each struct adoption on the first is answered with an int:
 * 0, or an errno. It sends messages on the second until the first is shut, and then lets go and
 * ends.
 */
_Noreturn void tracer_run(const struct tracer_settings *settings, int request_fd, int message_fd);
