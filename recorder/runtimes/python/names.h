/*
 * Names Python frames in the trace. A source file is an object, and a line of a function is an
 * offset in it: a hash of the two. So an offset means the same in every process and every trace,
 * whatever becomes of code objects, and whatever has been forgotten here.
 */
#pragma once

#include "dso/unwind/walk.h"
#include "recorder/core/runtime.h"
#include "recorder/runtimes/python/parse.h"

/* All but `owner` starts as zeroes. */
struct python_names {
	struct runtime *owner;
	struct map files;	       /* by path and version */
	struct map sites, older_sites; /* by object and offset */
	struct object *rest;	       /* for frames that have no file of their own */
	struct buffer text;
};

/* The files as one program sees them. */
struct python_view {
	uint32_t pid;
	bool has_own_root;
	const char *directory; /* in which it started, or "" */
	struct map files;      /* by a hash of what it calls them */
};

bool python_names_frame(struct python_names *names, struct python_view *view,
			const struct python_frame *frame, bool is_qualified,
			struct walked_frame *out, struct error *err);
/* For a frame that stands for no code. */
bool python_names_remark(struct python_names *names, const char *remark, struct walked_frame *out,
			 struct error *err);
bool python_names_restate(struct python_names *names, const struct object *object, uint64_t offset,
			  struct error *err);
void python_names_free(struct python_names *names);
