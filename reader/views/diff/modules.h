/* Decides which binaries of the traces are versions of one another. Each such set is a module. */
#pragma once

#include "reader/views/diff/sides.h"

#define BOTH_SIDES (1 << OLD | 1 << NEW)

struct module {
	const char *name; /* the new side's, if it has one */
	const struct binary *binary;
	struct module *merged_into;
	unsigned sides;
	bool has_builds; /* more than one, so that its addresses cannot be compared */
	bool has_lines[SIDES];
	size_t named[SIDES], unnamed[SIDES]; /* sampled addresses */
};

struct modules {
	VEC(struct module *) all;
	struct map by_stem, by_dso;
	struct pool *strings;
};

/* False when out of memory. */
bool modules_pair(struct modules *modules, const struct sides *sides, struct pool *strings);
void modules_free(struct modules *modules);
/* NULL for the dso of `[cut]` and `[unseen]`. */
struct module *module_of(const struct modules *modules, const struct dso *dso);
/* Whether one side has names for it and the other mostly not, so that it can be compared only
 * whole. */
bool module_is_lopsided(const struct module *module);
