/* The second stage: threads and their address spaces, as they are at the time that it has reached.
 */
#pragma once

#include "recorder/core/cause.h"
#include "recorder/core/objects.h"

struct region {
	struct range range;
	uint64_t offset;
	struct object *object;
	/* Where other pages replace a file's, `object` is one of these, as their bytes show. */
	struct object *original, *stand_in;
	bool is_writable; /* so that may change */
};

struct process {
	uint32_t pid;
	size_t threads;
	VEC(struct region) regions; /* sorted, and disjoint */
	/* It is inside execve, so its user registers may still be those of the old program. */
	bool is_between_programs;
	bool needs_rescan;     /* some of its mappings were never reported */
	uint64_t rescanned_at; /* until then, what the rescan found is not in `regions` */
	uint64_t started_at;   /* its fork or its last exec; 0 if that was not seen */
	uint64_t review_at; /* when its writable regions are to be compared again; 0 if none are */
	struct runtime_instance *instances; /* a list */
	enum sampler sampler; /* that has taken it from the perf events, until its next exec */
	bool was_offered;     /* to another sampler, since then */
	char *command;	      /* its command line, or NULL */
};

struct thread {
	struct process *process;
	uint32_t tid;
	char comm[COMM_SIZE];
	uint64_t held_at; /* its last CHANGE_HOLD */
};

struct tasks {
	struct objects *objects;
	struct map threads, processes;
	/* Changes up to this time are only some of those that happened, and could mislead. */
	uint64_t blind_until;
};

enum change_kind {
	CHANGE_MAP,
	CHANGE_FORK,
	CHANGE_COMM,
	CHANGE_EXEC,
	CHANGE_COMMAND, /* completes the exec of that time, with or without its line */
	CHANGE_EXIT,
	CHANGE_SAMPLER,
	CHANGE_HOLD,	/* the tracer has kept the thread off its CPU until now */
	CHANGE_UNKNOWN, /* changes were lost, so no address space can be believed */
};

struct change {
	uint64_t time;
	enum change_kind kind;
	uint32_t pid, tid;
	uint32_t parent_pid, parent_tid;
	char comm[COMM_SIZE];
	const char *command;  /* the process's line from now on, or NULL */
	bool awaits_command;  /* an exec, whose record is left to a CHANGE_COMMAND */
	struct region region; /* it is held, and tasks_apply() releases it */
	uint64_t until;	      /* when the loss ended, for CHANGE_UNKNOWN */
	enum sampler sampler;
};

/* Counts as one more user of its objects. */
void region_hold(const struct region *region);

/* These three fail only when out of memory. A thread that was never announced is made up. */
bool tasks_apply(struct tasks *tasks, const struct change *change);
struct thread *tasks_thread(struct tasks *tasks, uint32_t pid, uint32_t tid);
/* The kernel reports no unmapping: a new mapping simply takes the place of what it overlaps. */
bool tasks_place(struct tasks *tasks, struct process *process, struct region region);
/* Leaves it empty, and ready for use. */
void tasks_clear(struct tasks *tasks);
