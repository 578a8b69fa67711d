/* Decides which binaries of the traces are versions of one another. */
#pragma once

#include "reader/views/diff/inputs.h"

#define BOTH_SIDES (1 << OLD | 1 << NEW)

struct dso_pair {
	const char *name; /* the new side's, if it has one */
	const struct binary *binary;
	struct dso_pair *merged_into;
	unsigned sides;
	bool is_main_script; /* the command names it */
	bool has_builds;     /* more than one, so that its addresses cannot be compared */
	bool has_moves;	     /* a script in which some function starts on another line */
	bool has_lines[SIDES];
	size_t named[SIDES], unnamed[SIDES]; /* sampled addresses */
	size_t telling; /* its functions whose names say which it is, if only one side has it */
};

struct dso_pairs {
	VEC(struct dso_pair *) all;
	struct map by_stem, by_dso;
	struct map tails; /* by a script's base name: the parts of its path that any trace needs */
	struct pool *strings;
};

/* False when out of memory. */
bool dso_pairs_make(struct dso_pairs *dsos, const struct diff_inputs *inputs, struct pool *strings);
void dso_pairs_free(struct dso_pairs *dsos);
/* NULL for the dso of `[cut]` and `[unseen]`. */
struct dso_pair *dso_pair_of(const struct dso_pairs *dsos, const struct dso *dso);
/* Whether only one side has names for most of it, so that it can be compared only whole. */
bool dso_pair_is_lopsided(const struct dso_pair *dso);
