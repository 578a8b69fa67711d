/* An annotation as text: what it is of, then its source, then its instructions. */
#pragma once

#include "reader/views/annotate/annotation.h"
#include "reader/views/annotate/page.h"

struct layout_options {
	bool no_source, no_asm;
	bool is_full; /* nothing is left out of a long function */
	size_t width; /* for sentences */
};

/* `whole` is the cost of all the event's samples. */
void annotation_lay_out(const struct annotation *annotation, struct cost whole,
			const struct layout_options *options, struct text_page *page);
