/* An A/B run, for `tr diff --run`: records two commands in turn. */
#pragma once

#include "app/recording.h"
#include "base/io.h"
#include "reader/views/diff/stats.h"

struct ab_run {
	const char *commands[SIDES]; /* for the shell */
	const char *directory; /* to keep old.dat and new.dat in; NULL if they are not wanted */
	bool ignore_failure;
	const struct listener *listener;

	struct path traces[SIDES];
	int scratch[SIDES];
};

#define AB_RUN_INIT(to)                                                                            \
	{                                                                                          \
		.listener = (to), .scratch = { -1, -1 }                                            \
	}

/* Afterwards `traces` can be read, until ab_run_free(). */
bool ab_run_record(struct ab_run *ab, const struct recording *recording, struct error *err);
void ab_run_free(struct ab_run *ab);
