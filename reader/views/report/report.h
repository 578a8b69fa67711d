/* `tr report`: where the samples fell, as a table, a tree or folded stacks. */
#pragma once

#include "reader/profile/keys.h"
#include "reader/views/screen.h"

enum report_format {
	REPORT_TEXT,
	REPORT_JSON,
	REPORT_CSV,
	REPORT_FOLDED,
};

enum report_tree {
	TREE_NONE,
	TREE_CALLER, /* from the outermost caller down */
	TREE_CALLEE, /* from the function that was running up */
};

struct report_options {
	enum report_format format;
	enum report_tree tree;
	struct sort_keys keys;
	struct selection selection;
	const char *event; /* NULL for the first, or as text for all */
	bool by_total;
	double percent_limit;
};

/* Names the profile's addresses, and writes the report. */
bool report_write(struct profile *profile, const struct report_options *options,
		  const struct screen *screen, struct error *err);
