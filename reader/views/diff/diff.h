/* `tr diff`: whether a program got slower, where, and how sure that is. */
#pragma once

#include "reader/profile/keys.h"
#include "reader/views/diff/stats.h"
#include "reader/views/screen.h"

/* How many runs a side `--run` makes, unless it is told. */
#define DIFF_RUNS 5U
/* The defaults of those options, in percent. */
#define DIFF_THRESHOLD 5
#define DIFF_FAIL_SHARE 1
#define DIFF_DRIFT 15

enum diff_format {
	DIFF_TEXT,
	DIFF_JSON,
	DIFF_CSV,
	DIFF_MARKDOWN,
	DIFF_HTML,
};

enum diff_per {
	PER_RUN,
	PER_SECOND,
	PER_SHARE,
	PER_HIT,
	PER_SPAN, /* when slow spans are compared with ordinary ones */
};

struct diff_options {
	struct strings traces[SIDES];
	const char *names[SIDES]; /* what messages call them, if not by their paths */
	const char *event;	  /* NULL for the first that all have */
	enum diff_format format;
	enum sort_key sort; /* a symbol, a dso, a line or a command */
	enum diff_per per;
	bool has_per;		/* it was asked for */
	const char *per_marker; /* for PER_HIT */
	bool by_total;
	/* Percentages. */
	double threshold;
	double drift;	      /* negative for what suits the event */
	double percent_limit; /* of the total: people are not shown smaller, unchanged rows */
	double fail_over;     /* negative if there is no gate */
	double fail_share;    /* of the old total, that a row must add to fail the gate */
};

static inline const char *diff_per_name(const struct diff_options *options)
{
	static const char *const names[] = { "run", "second", "share", [PER_SPAN] = "span" };

	return options->per == PER_HIT ? options->per_marker : names[options->per];
}

/* Fills in the options that depend on the traces. A gate that is undecided is an error. */
bool diff_write(struct diff_options *options, const struct read_options *reading,
		const struct listener *listener, const struct screen *screen, bool *fails_gate,
		struct error *err);
