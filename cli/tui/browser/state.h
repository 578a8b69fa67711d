/* What the parts of the browser share. It is a pile of panes, of which the top one is shown. */
#pragma once

#include "reader/profile/aggregate.h"
#include "reader/views/annotate/layout.h"
#include "reader/views/notices.h"
#include "reader/views/report/report.h"

enum pane_kind {
	PANE_FUNCTIONS,
	PANE_CALLS,
	PANE_ANNOTATION,
	PANE_WARNINGS,
	PANE_HELP,
};

struct pane {
	enum pane_kind kind;
	const struct function *function; /* that it is about, or NULL */
	struct text_page page;
	bool is_fresh;	    /* the page is of the present settings */
	bool keeps_place;   /* when it is made anew, the cursor stays where it is */
	const char *titles; /* of the columns, to stay in view; or NULL */
	size_t cursor, first, indent;
};

struct search_text {
	char text[256];
};

struct browser {
	struct profile profile;
	const struct report_options *options;
	struct notices notices;
	struct annotator annotator;
	struct grouping grouping;

	const struct trace_event *event;
	struct cost whole;
	struct rows rows; /* of the event, in the present order */
	size_t gap_count; /* of the event */
	bool by_total;
	struct layout_options layout;

	VEC(struct pane) panes;
	struct search_text filter; /* of the functions */
	struct search_text sought; /* in any other pane */
	bool is_typing;
	size_t search_start;
	const char *message; /* until the next key */
	bool needs_mending, is_done;
};

/* The rows that are left for a pane's page. */
size_t browser_page_height(const struct browser *browser);

/* All of these are false only when out of memory. */
bool browser_set_event(struct browser *browser, const struct trace_event *event);
/* Makes the top pane's page, unless it is fresh. */
bool browser_refresh(struct browser *browser);
bool browser_draw(struct browser *browser);
bool browser_take_key(struct browser *browser, int key);
