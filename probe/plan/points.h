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
	/* These two are worked out as it is added. */
	enum marker_kind kind;
	const char *span; /* for either end of one, the event of its entry */
};

struct chosen_sites {
	struct chosen_site *at;
	size_t len, cap;
};

/* The names are in the plan's pool. An argument that cannot be read is a warning. */
bool probe_plan_add(struct probe_plan *plan, struct chosen_sites *sites, struct error *err);
