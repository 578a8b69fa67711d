/*
 * Finds the command lines of execs. The kernel tells of an exec before the new arguments are in
 * place, and /proc shows those of whatever has the pid now. So a line is believed only when the
 * rings, emptied again after it was read, show no later exec or exit.
 */
#pragma once

#include "recorder/core/pipeline.h"

struct exec_watch {
	struct pipeline *pipeline;
	VEC(struct open_exec) open;
	struct map latest;    /* by pid, the time of the last exec or exit */
	uint64_t latest_time; /* of all those */
	uint64_t doubt_until; /* an exec up to then may have been followed by one that is not known
			       */
	uint64_t reached;
};

/* In place of pipeline_change(). */
bool execs_follow(struct exec_watch *watch, struct change *change, struct error *err);
/* Whether any line has been read, so that the rings must be emptied before the next call. */
bool execs_read(struct exec_watch *watch);
/* Gives the pipeline the lines that were read, and word of those that never will be. */
bool execs_settle(struct exec_watch *watch, struct error *err);
/* Gives up on all up to that time, as when changes were lost. */
void execs_doubt(struct exec_watch *watch, uint64_t until);
/* How long before `until` samples should be left, so that those of an exec get its line. */
uint64_t execs_lag(struct exec_watch *watch, uint64_t until);
void execs_free(struct exec_watch *watch);
