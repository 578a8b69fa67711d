/* The two faces of `tr top`: the whole terminal with its keys, and plain tables. */
#pragma once

#include "app/live_session.h"
#include "reader/views/top/table.h"

struct top_display {
	struct top_view view;
	uint64_t delay_ns;
	uint64_t iterations; /* 0 for no end */
	uint64_t entries;    /* the rows of a plain table */
};

/* Both return when the session should end, or the user has had enough. Keys change the view. */
bool top_show_screen(struct top_session *session, struct top_display *display, struct error *err);
/* `wants_more` is false if all the tables that were asked for, or that are read, were printed. */
bool top_show_plain(struct top_session *session, const struct top_display *display,
		    bool *wants_more, struct error *err);
bool top_print_table(struct top_session *session, const struct top_display *display,
		     struct error *err);
