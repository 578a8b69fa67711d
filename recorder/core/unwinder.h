/*
 * The third stage: walks a captured stack through an address space. It changes no task and writes
 * nothing, so there can be one for each thread of ours, given a lock on the tables of rules and on
 * those of the runtimes, which are filled as they are needed.
 */
#pragma once

#include "recorder/core/capture.h"
#include "recorder/core/tasks.h"

struct capture_unwinder {
	struct address_space {
		const struct objects *objects;
		const struct process *process;
		const struct arch *arch; /* NULL if no rules are needed */
		uint64_t time;
	} space;
	struct walked_frames frames; /* the user's, of the last walk; their owners are objects */
	uint64_t overruns;	     /* walks that went beyond the copy of the stack */
};

bool unwinder_walk(struct capture_unwinder *unwinder, const struct capture *capture,
		   const struct process *process, enum stack_end *end, struct error *err);
