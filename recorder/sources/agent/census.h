/*
 * The processes and threads that the agent is in. No agent can tell of its own end, nor of what has
 * slipped past it, such as a thread made by a bare clone(). So they are gone through now and then.
 */
#pragma once

#include "recorder/sources/agent/fallback.h"
#include "recorder/sources/agent/trigger.h"

struct agent_process {
	uint32_t pid;
	size_t threads;
	bool was_offered, is_traced; /* to ptrace, and by it */
	bool has_clock_offset;
	int64_t clock_offset;	    /* of its time namespace */
	struct map mappings;	    /* hashes of those that were announced */
	uint64_t mapped_at;	    /* when the last of them were */
	uint64_t timed_ns;	    /* by its threads' timers, since the last census */
	uint64_t user_ns, exact_ns; /* its own clocks, then */
	int64_t unseen_ns;
	uint64_t heap_time; /* of its last change to the heap; 0 if there is none */
	uint8_t *mirror;    /* of its stacks, as heap_entry.h has it; or NULL */
	bool has_ended;
	uint64_t spent_ns,
		rested_at_ns; /* in samples: now, and when the clocks were last put to rest */
};

struct agent_task {
	struct agent_process *process;
	uint32_t tid;
	char comm[COMM_SIZE];
	bool was_sampled, is_gone;
	struct agent_trigger trigger;
};

struct agent_census {
	struct fallback *fallback;
	struct agent_memory *memory;
	uint32_t command_pid;
	uint64_t step_ns; /* between two samples of a timer */
	struct map processes, tasks;
	struct map strangers; /* children that were unknown at the last census */
	uint64_t due;
};

/* Leaves it empty, and ready for use. */
void census_clear(struct agent_census *census);

/* These two make what is not there. NULL when out of memory. */
struct agent_process *census_process(struct agent_census *census, uint32_t pid);
struct agent_task *census_task(struct agent_census *census, uint32_t pid, uint32_t tid);
/* For a new program, or a new process with an old pid. */
void census_renew(struct agent_process *process);

/* These two do nothing unless the task is the command's, whatever a message may say. */
bool census_hand_over(struct agent_census *census, uint32_t pid, struct error *err);
bool census_hand_over_child(struct agent_census *census, uint32_t tid, struct error *err);

/* A census has two halves. All that those who are gone have said must be taken in between. */
void census_find_gone(struct agent_census *census);
bool census_finish(struct agent_census *census, uint64_t time, bool has_losses, struct error *err);
