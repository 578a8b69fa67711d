/*
 * Lets the stops of a traced thread stand in for those of its samples that the kernel's copy cut.
 * Nothing is pieced together: such a sample keeps its time and weight, and gets all user frames
 * of a stop nearby that the copy would have cut too. So perf events still say how much time is
 * spent out of the copy's reach, and the stops say where.
 *
 * A sample in a system call or a fault takes only a stop that met one too. It keeps its kernel
 * frames if that entered the kernel at the same place, and else just the outermost.
 */
#pragma once

#include "recorder/core/pipeline.h"

/* An interrupt is none: it can come anywhere. */
enum kernel_entry {
	ENTRY_NONE,
	ENTRY_SYSTEM_CALL,
	ENTRY_FAULT, /* or a repeated instruction, which a stop cannot tell from a fault in it */
};

struct kernel_stop {
	struct kept_stack stack;
	enum kernel_entry entry;
	uint64_t cpu_ns;
};

struct held_sample {
	struct capture who; /* it points to nothing */
	char comm[COMM_SIZE], *command;
	struct kept_stack stack;
	size_t kernel_frames; /* the last of the stack */
	enum kernel_entry entry;
	uint64_t cpu_ns;
	bool is_watched; /* the tracer was at work around it, whatever it found */
};

/* Of one thread and one clock. Distances are in its CPU time, as its samples have counted that. */
struct stand_in {
	uint64_t cpu_ns;
	uint64_t watched_until;
	uint64_t call_entry; /* the outermost kernel frame of system calls, once one was seen */
	VEC(struct held_sample) held;
	VEC(struct kernel_stop) kernel_stops; /* the recent ones that were out of reach */
	struct kept_stack last; /* of the last other stop that was; empty if there is none */
	uint64_t last_cpu_ns;
	bool has_surfaced; /* a stop since then was within reach */
	size_t reach;	   /* how much the kernel has copied when it copied all it could */
};

void stand_in_free(struct stand_in *account);

/* Holds a cut sample until a stop comes. It takes the frames out of `stack`. */
bool stand_in_hold(struct stand_in *account, const struct capture *sample,
		   const struct thread *thread, struct kept_stack *stack, struct error *err);
/* For every stop, first. `gap_ns` is how far apart such stops are meant to be. */
void stand_in_watch(struct stand_in *account, uint64_t gap_ns);
enum kernel_entry stand_in_entry_of_stop(const struct capture *stop);
/* For a stop that was out of reach. It swaps `stack` for another. */
bool stand_in_take_stop(struct stand_in *account, enum kernel_entry entry,
			struct pipeline *pipeline, struct kept_stack *stack, struct error *err);
/* Writes the samples that have waited too long by that time: cut, if no stop was near. */
bool stand_in_expire(struct stand_in *account, struct pipeline *pipeline, uint64_t time,
		     struct error *err);
