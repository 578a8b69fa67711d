/* Seizes the threads of a running process. That stops none of them, and wakes none. */
#pragma once

#include "recorder/sources/ptrace/tracees.h"

struct adoption {
	pid_t pid;
	enum tracee_origin origin;
	size_t loose_bytes, reach; /* for ORIGIN_DEEP */
};

/*
 * One pass over the threads. Returns 0 if all were traced already, or an errno. After EAGAIN, the
 * stops that are waiting must be taken, and another pass made.
 */
int adoption_sweep(struct tracees *tracees, struct adoption adoption);
/* Whether we trace it, though it may not have been met yet. */
bool thread_is_ours(pid_t tid);
/* Seizes one thread, so that its next child is traced from birth. 0 or an errno. */
int adoption_seize_spawner(pid_t tid);
