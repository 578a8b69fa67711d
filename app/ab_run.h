/* Joins the recorder to the reader for `tr diff --run`: records two commands in turn. */
#pragma once

#include "base/io.h"
#include "cli/common/recording.h"
#include "reader/views/diff/stats.h"

struct duel {
	const char *commands[SIDES]; /* for the shell */
	const char *directory; /* to keep old.dat and new.dat in; NULL if they are not wanted */
	bool ignore_failure;

	struct path traces[SIDES];
	int scratch[SIDES];
};

#define DUEL_INIT                                                                                  \
	{                                                                                          \
		.scratch = { -1, -1 }                                                              \
	}

/* Afterwards `traces` can be read, until duel_free(). */
bool duel_record(struct duel *duel, const struct recording *recording, struct error *err);
void duel_free(struct duel *duel);
