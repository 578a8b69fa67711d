/*
 * The sampled blocks that are live, as they are at the time that the pipeline has reached. It
 * numbers them for the trace, ends them with their process, and restates them in each new file.
 */
#pragma once

#include "recorder/core/sink.h"
#include "recorder/core/tasks.h"

enum heap_action {
	HEAP_NO_ACTION,
	HEAP_FOLLOW,   /* the agent is in the process */
	HEAP_ALLOCATE, /* this and the next two come with a capture */
	HEAP_MAP,
	HEAP_REMAP,
	HEAP_FREE,
	HEAP_UNMAP,
	HEAP_MAP_FILE,
	HEAP_END,
	HEAP_FORGET, /* its frees are seen no more */
};

struct heap_operation {
	enum heap_action action;
	uint32_t pid;
	uint64_t block; /* the process's own number for it, or a mapping's address */
	uint64_t size;
	struct range old; /* of what is remapped or unmapped */
};

struct ledger_process {
	uint32_t pid;
	char comm[COMM_SIZE];
	uint64_t started_at;
	bool is_followed;
	struct map blocks; /* by their numbers in the process and 0, or their addresses and 1 */
	void *mappings;	   /* the latter again, in a tree of tsearch() */
	uint64_t bytes, most_bytes;
	uint64_t file_bytes;		  /* that it has ever mapped */
	uint64_t resident, peak_resident; /* as last written in this file */
};

#define HEAP_EVENTS 3

struct ledger {
	struct sink *sink; /* NULL unless the heap is recorded */
	const struct listener *listener;
	uint32_t first_event;
	struct map processes;
	struct map stacks; /* by their hashes */
	struct indices spare_numbers;
	uint32_t numbers;
	uint64_t doubted_until;
	uint64_t most_bytes, most_file_bytes; /* of any one process in this run */
	struct map caveats;		      /* by the hashes of their texts */
};

/* For the end of a run. It writes nothing, and stays ready for use. */
void ledger_clear(struct ledger *ledger);
void ledger_free(struct ledger *ledger);

/* `made` is the sample of an action that has a capture, or NULL if that is not to be recorded. */
bool ledger_apply(struct ledger *ledger, uint64_t time, const struct heap_operation *operation,
		  const struct sample *made, struct error *err);
/* Follows a change that `tasks` has just taken in. */
bool ledger_follow_change(struct ledger *ledger, const struct tasks *tasks,
			  const struct change *change, struct error *err);
/* Frees of any process may be missing from now until then, so no block is kept meanwhile. */
bool ledger_doubt(struct ledger *ledger, uint64_t until, struct error *err);
/* For a sink that has begun another trace. */
bool ledger_restate(struct ledger *ledger, struct error *err);

/* Tells the user and the trace, once, that a part of a program's heap is missing. */
bool ledger_caveat(struct ledger *ledger, const char *text, struct error *err);
/* The same for all of it, unless the process is followed. */
bool ledger_check_followed(struct ledger *ledger, const struct ledger_process *process,
			   struct error *err);
