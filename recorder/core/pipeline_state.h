/* What the files of the pipeline share, and nobody else includes. */
#pragma once

#include "recorder/core/pipeline.h"

struct pipeline {
	struct writer *writer;
	struct objects objects;
	struct tasks tasks;
	struct kernel kernel;
	struct embedder embedder;
	struct keeper *keeper;
	struct stack_builder stacks;

	VEC(struct change) changes; /* by time; those from `applied` on are yet to take effect */
	size_t applied;
	struct cues cues;
	bool is_off, is_behind;
	uint64_t switched_at, off_ns;
	bool is_switch_requested;
	uint64_t size_limit;
	bool is_full;
	bool is_piped;
	uint64_t checkpoints_owed, checked_size;
	struct run_record run;
	uint64_t time, flushed_at, new_object_at;
	struct tally tally;
};

/* Follows each write that the limit on size applies to. */
bool pipeline_check_limit(struct pipeline *pipeline, struct error *err);

bool pipeline_apply_changes(struct pipeline *pipeline, uint64_t time, struct error *err);
/* With its mappings, from /proc if they are not known. NULL on failure. */
struct thread *pipeline_find_thread(struct pipeline *pipeline, uint32_t pid, uint32_t tid,
				    struct error *err);

/* Acts on all that came early and is due by that time. */
bool pipeline_catch_up(struct pipeline *pipeline, uint64_t time, struct error *err);
