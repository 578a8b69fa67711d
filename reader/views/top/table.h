/* A snapshot as lines of plain text, in which no name can be more than text. */
#pragma once

#include <stdio.h>

#include "reader/views/top/totals.h"

enum top_order {
	ORDER_SELF,
	ORDER_TOTAL,
};

struct top_view {
	enum top_group group;
	enum top_period period;
	enum top_order order;
};

/* One line with the event, the period, the rate, the losses and the cut stacks. */
void table_put_summary(FILE *out, const struct top_snapshot *snapshot, const struct top_view *view);
/* A line for each thing that the samples do not show. */
void table_put_notes(FILE *out, const struct top_snapshot *snapshot);
/* Puts the view's rows first, in its order, and tells how many they are. */
size_t table_arrange(struct top_snapshot *snapshot, const struct top_view *view);
/* A line of headings, then those of the arranged rows from `first` up to `end`. */
void table_put_rows(FILE *out, const struct top_snapshot *snapshot, const struct top_view *view,
		    size_t first, size_t end);
