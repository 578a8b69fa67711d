/* Turns chosen sites into points of the plan, with the means to read their arguments. */
#pragma once

#include "probe/plan/plan.h"
#include "probe/site.h"

struct chosen_site {
	struct probe_site site;
	const char *event; /* its name in the trace */
	uint32_t actions;
	uint16_t strings, floats;
	/* The very file that had the site. Probes follow the inode, whatever its path becomes. */
	int fd;
	const struct elf_file *file;
	enum marker_kind kind;
};

/* An argument that cannot be read is a warning. */
bool points_add(struct probe_plan *plan, const struct chosen_site *chosen,
		const struct listener *listener, struct error *err);
