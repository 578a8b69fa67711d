/*
 * What is mapped in a traced process. Nothing tells of a change, and /proc/PID/maps is too slow to
 * read for each sample. So each sample checks just the files that its stack points into, while the
 * thread is stopped and none of them can go away.
 */
#pragma once

#include "recorder/runtimes/python/remote.h"
#include "recorder/sources/ptrace/outbox.h"

struct code_area {
	struct range range;
	uint64_t offset, device, inode;
	char *name;
	int64_t ctime_ns; /* of what was at that path; 0 if nothing was */
	bool is_lasting;  /* it cannot be unloaded, or has no file to be checked */
	uint64_t checked_in;
};

struct data_area {
	struct range range;
	bool is_stack, is_first_stack;
};

struct code_areas {
	struct code_area *at;
	size_t len, cap;
};

struct tracee_space {
	pid_t pid;
	size_t users;
	bool is_partial;    /* only those of its threads that were named are sampled */
	bool stands_in;	    /* perf events go on sampling it, and want only its stacks */
	size_t reach;	    /* of their copy of a stack */
	size_t loose_bytes; /* to copy of a stack whose end is not known */
	bool is_announced;  /* if not, another source tells of its mappings */
	bool is_go, knows_language;
	struct code_areas code;
	struct range unloadable; /* around all code that is not lasting */
	VEC(struct data_area) data;
	struct remote_python *python;
	int sizes_fd;
	uint64_t fixed_pages; /* all but data: this changes with most libraries */
	uint64_t trusted_until;
	uint64_t checks;
	uint64_t version; /* counts the mappings that were announced */
};

/* With one user. NULL when out of memory. */
struct tracee_space *space_new(pid_t pid, bool is_announced);
void space_release(struct tracee_space *space);

/* Announces new mappings, if the size of the process suggests any. */
void space_glance(struct tracee_space *space, pid_t tid, struct tracer_outbox *outbox);
/* How much stack there is above an address. `thread_pointer` is 0 if it is not known. */
size_t space_stack_size(struct tracee_space *space, pid_t tid, uint64_t sp, uint64_t thread_pointer,
			struct tracer_outbox *outbox);
/* The stack that a thread was given at its start. Empty if that is not known. */
struct range space_own_stack(const struct tracee_space *space, pid_t tid, uint64_t thread_pointer);
/* The part of the following that can be done just before the thread stops. */
void space_prepare(struct tracee_space *space, pid_t tid);
/*
 * Makes sure that all code that a thread points to, by its pc or by any word of `copied`, is
 * announced. False if that is denied.
 */
bool space_cover(struct tracee_space *space, pid_t tid, const struct unwind_state *state,
		 const struct buffer *copied, struct tracer_outbox *outbox);
/* Whether another copy of the stack has the same addresses of code in the same places. */
bool space_has_same_calls(const struct tracee_space *space, const struct unwind_state *state,
			  const uint8_t *copy);
