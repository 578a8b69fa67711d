/* `tr annotate`: the lines and instructions of some functions, with their shares. */
#pragma once

#include "reader/views/annotate/layout.h"

enum annotate_format {
	ANNOTATE_TEXT,
	ANNOTATE_JSON,
};

struct annotate_options {
	const char *function; /* with neither this nor symbols in `selection`, the hottest */
	struct selection selection;
	const char *event; /* NULL for the first */
	enum annotate_format format;
	double percent_limit;
	struct annotator_options annotator;
	struct layout_options layout;
};

/* Names the profile's addresses, and writes the annotations. */
bool annotate_write(struct profile *profile, const struct annotate_options *options,
		    const struct screen *screen, struct error *err);
