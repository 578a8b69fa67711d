/* Gives the value of one field, by its name, in the hits of all the markers that have it. */
#pragma once

#include "reader/trace/marks/render.h"

/* All but the name start as zero. */
struct mark_fields {
	const char *name;
	struct renderers renderers;
	struct indices places; /* by event: 0 if not known yet, 1 if it lacks it, or 2 plus that */
	struct buffer text;
};

/* `value` is of `pool`, or NULL if the marker has no such field. */
bool mark_fields_get(struct mark_fields *fields, struct trace *trace, const struct mark *mark,
		     struct pool *pool, const char **value, struct error *err);
/* Fails if no marker of the trace has it, and lists the fields after these other `keys`. */
bool mark_fields_check(struct mark_fields *fields, struct trace *trace, const char *keys,
		       struct error *err);
void mark_fields_free(struct mark_fields *fields);
