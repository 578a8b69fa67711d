/*
 * Code that a program has moved off its file's pages, as node and PHP do to get huge ones. The
 * place of a mapping says which file it may be of. Only the pages that have that file's bytes are.
 */
#pragma once

#include "recorder/core/pipeline.h"

/* It starts as zeroes but for the pipeline. */
struct copy_finder {
	struct pipeline *pipeline;
	uint64_t search_at; /* when the searches for moves so far are paid for */
	/* Of the last process that was looked at. /proc tells of many mappings with one time. */
	uint32_t pid;
	uint64_t time;
	struct range program_code;
	VEC(struct mapping) files;
	struct arena names;
};

void copy_finder_free(struct copy_finder *finder);

/* Gives the pipeline the parts of a new mapping that hold a file's code. `whole` is its object. */
bool copies_find(struct copy_finder *finder, const struct mapping *mapping, struct object *whole,
		 struct error *err);
/* If it is time, looks for pages that came unannounced, and compares the writable copies again. */
bool copies_review(struct copy_finder *finder, const struct thread *thread, uint64_t time,
		   uint64_t ip, struct error *err);
