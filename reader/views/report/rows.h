/* The flat profile: self and total cost for each distinct value of the keys. */
#pragma once

#include "reader/views/report/keys.h"

struct row {
	/* One of each that belongs to the row, and so has its values of the keys. */
	const struct inline_frame *frame;
	const struct context *context;
	struct cost self, total; /* a sample counts once, however often a recursion meets the row */
	size_t last_bucket;
};

struct rows {
	struct row *at;
	size_t len, cap;
};

static inline void rows_free(struct rows *rows)
{
	vec_free(rows);
}

/* `selected` has a flag for each function. False when out of memory. */
bool rows_gather(struct rows *rows, const struct grouping *grouping,
		 const struct trace_event *event, const bool *selected);
void rows_sort(struct rows *rows, bool by_total);
