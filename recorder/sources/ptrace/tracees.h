/* All the threads that are traced: how they come and go, and what the recorder is told of that. */
#pragma once

#include "recorder/process/target.h"
#include "recorder/sources/ptrace/sampler.h"

struct tracees {
	struct ptrace_sampler *sampler;
	const struct record_target *target;
	struct map threads; /* by tid */
	struct map spaces;  /* by pid */
	size_t chosen;
};

enum tracee_origin {
	ORIGIN_COMMAND, /* tr's own child, which is about to exec */
	ORIGIN_ADOPTED,
	ORIGIN_DEEP,	/* the same, for its stacks alone and without its children */
	ORIGIN_BORN,	/* of a traced thread */
	ORIGIN_SPAWNER, /* a thread that is held only until it has made a child, and is no tracee */
};

static inline struct tracee *tracees_find(const struct tracees *tracees, pid_t tid)
{
	return map_get_pointer(&tracees->threads, tid, 0);
}

/* NULL when out of memory. */
struct tracee *tracees_add(struct tracees *tracees, pid_t tid, enum tracee_origin origin);
/* For a process that may have been traced already, for less. */
void tracees_readopt(struct tracees *tracees, pid_t pid, enum tracee_origin origin,
		     size_t loose_bytes, size_t reach);
void tracees_remove(struct tracees *tracees, struct tracee *tracee);
/* For a process that could be seized only in part: it is left to the sampler that it had. */
void tracees_disown(struct tracees *tracees, pid_t pid);
/* Closes the accounts of one that has ended, and removes it. */
void tracees_take_death(struct tracees *tracees, struct tracee *tracee);
/* For the stop at the end of exec. Gives the thread, which has the leader's id now, or NULL. */
struct tracee *tracees_take_exec(struct tracees *tracees, pid_t pid);
/* Closes the accounts of all, which are about to be let go. */
void tracees_settle(struct tracees *tracees);
