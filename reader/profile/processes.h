/*
 * The processes of a trace: who started each, what it ran, and when. A pid that is used again is
 * another process. Times are on the trace's clock.
 */
#pragma once

#include "reader/profile/command_text.h"
#include "reader/profile/profile.h"

#define NO_PROCESS UINT32_MAX

/* A part of a process's life, from its start or an exec to the next exec or its end. */
struct process_program {
	uint64_t start, end;
	const char *command; /* pooled; the program's name if its line was not recorded */
	const char *comm;    /* pooled */
	uint64_t cpu_ns;
	bool is_chosen;	   /* by the filter; see processes_load_chosen() */
	bool is_inherited; /* it is the parent's, until the first exec */
};

struct traced_process {
	uint64_t run, pid;
	uint32_t parent;	       /* an index below its own, or NO_PROCESS */
	uint32_t earlier;	       /* the one that had its pid before, or NO_PROCESS */
	uint32_t reuses, much_earlier; /* how many did; and one of those, which shortens searches */
	/* Where no fork or exit was recorded, these are as far as it is known to have lived. */
	uint64_t start, end;
	bool has_start, has_end;
	bool is_chosen;			      /* any of its programs is */
	const char *command;		      /* that of its last program */
	VEC(struct process_program) programs; /* at least one, in order */
	uint64_t cpu_ns;		      /* by its samples, without its children's */
	/* While it is loaded: whether its first thread has ended, and how many others are alive. */
	bool lacks_leader;
	uint32_t threads;
};

struct processes {
	struct trace *trace;
	VEC(struct traced_process) all;
	struct map latest; /* an index plus 1, by run and pid */
};

/*
 * Reads the forks, execs and exits of a trace that is loaded, which is quick. It needs freeing
 * whatever the result.
 */
bool processes_load(struct processes *processes, struct trace *trace, struct error *err);
/*
 * Then reads the samples, for CPU times and for the processes and commands that only those tell
 * of, as when the recorder attached.
 */
bool processes_weigh(struct processes *processes, struct error *err);
/*
 * The same, but with no CPU times for programs. It takes the rest from the profile where that
 * tells as much, and so saves reading a large trace again.
 */
bool processes_weigh_whole(struct processes *processes, const struct profile *profile,
			   struct error *err);
/* The first two, and it marks the programs that the profile's filter lets through. */
bool processes_load_chosen(struct processes *processes, struct profile *profile, struct error *err);
/* The same for those who show processes only if there are several: else it marks none. */
bool processes_load_tree(struct processes *processes, struct profile *profile, struct error *err);
void processes_free(struct processes *processes);

/* The one that had the pid at that time, or NULL. */
struct traced_process *processes_find(const struct processes *processes, uint64_t run, uint64_t pid,
				      uint64_t time);
/* What it was running at that time. */
struct process_program *process_program_at(const struct traced_process *process, uint64_t time);
