/*
 * The process that traces the command. It is apart from the recorder so that the program never
 * waits for one that is busy, stopped by Ctrl-Z or killed, and so that the command's parent sees of
 * it only what any parent sees.
 */
#pragma once

#include "recorder/sources/ptrace/sampler.h"

struct tracer_settings {
	struct sampler_settings sampler;
	/* Stacks of markers are taken at any time, so mappings must be known as they are made. */
	bool follows_calls;
};

/*
 * For a new process. It seizes `pid` and sends an int: 0, or why it cannot. Then it sends messages
 * until the other end of the socket is shut, lets go of all threads, and ends.
 */
_Noreturn void tracer_run(const struct tracer_settings *settings, pid_t pid, int socket);
