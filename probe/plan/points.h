/* Adds points and tracepoints to a plan, with the means to read their arguments. */
#pragma once

#include "probe/plan/plan.h"

struct chosen_site {
	struct probe_site site;
	const char *event; /* its name in the trace */
	uint32_t actions;
	uint16_t strings, floats;
	/* The very file that had the site. Probes follow the inode, whatever its path becomes. */
	const struct probed_file *file;
	enum marker_kind kind;
};

/* An argument that cannot be read is a warning. */
bool probe_plan_add_point(struct probe_plan *plan, const struct chosen_site *chosen,
			  struct error *err);
/* The pooled name of the entry that goes with a return; NULL if `name` is not that of a return. */
const char *probe_entry_name(struct pool *strings, const char *name);
/* Sets each `entry`, once all points are there. */
void probe_plan_link_returns(struct probe_plan *plan);
/* `name` is "SYSTEM:NAME". */
bool probe_plan_add_tracepoint(struct probe_plan *plan, const char *name, uint32_t actions,
			       struct error *err);
