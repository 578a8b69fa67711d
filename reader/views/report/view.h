/* One event of a profile, ready to be written in some format. */
#pragma once

#include "reader/profile/aggregate.h"
#include "reader/views/report/report.h"

/* More members of each row in JSON, and more columns in CSV, each of which begins with a comma. */
struct row_extension {
	const void *context;
	const char *csv_titles;
	void (*write_json)(const void *context, size_t row, struct json *json);
	void (*write_csv)(const void *context, size_t row, FILE *out);
};

struct report_view {
	struct profile *profile;
	const struct report_options *options;
	const struct screen *screen;
	const struct row_extension *extension; /* or NULL */
	struct grouping grouping;
	const struct trace_event *event;
	struct cost whole;			    /* what percentages are of */
	size_t most_rows;			    /* of a table; 0 for all */
	VEC(const struct marker_summary *) markers; /* that were asked for, the most hit first */
};

static inline double view_percent(const struct report_view *view, struct cost cost)
{
	return percent_of(cost.weight, view->whole.weight);
}

/* Whether a row reaches the percent limit, by the cost that it is sorted by. */
static inline bool view_shows(const struct report_view *view, const struct row *row)
{
	return view_percent(view, view->options->by_total ? row->cost.total : row->cost.self) >=
	       view->options->percent_limit;
}

/* All of these are false only when out of memory. */
bool view_write_table(const struct report_view *view, const struct rows *rows);
bool view_write_tree(const struct report_view *view);
bool view_write_json(const struct report_view *view, const struct rows *rows);
bool view_write_csv(const struct report_view *view, const struct rows *rows);
bool view_write_folded(const struct report_view *view);
bool view_write_waits(const struct report_view *view);
bool view_list_markers(struct report_view *view);

/* Follows each wait to what its waker did meanwhile. */
bool view_write_chains(const struct report_view *view, struct error *err);
/* Writes nothing unless the trace is of a tree of processes. */
bool view_write_critical_path(const struct report_view *view, struct error *err);
/* In place of the table, JSON or CSV, when the only key is the command. */
bool view_write_commands(const struct report_view *view, const struct rows *rows,
			 struct error *err);

/* These two are false when out of memory. */
bool view_write_markers(const struct report_view *view);
bool view_write_json_markers(const struct report_view *view, struct json *json);
void view_write_csv_markers(const struct report_view *view);
