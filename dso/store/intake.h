/* Takes a binary into the store together with the debug files that belong to it. */
#pragma once

#include "dso/dwarf/companions.h"
#include "dso/store/store.h"

struct intake {
	int fd;
	struct stamp stamp;
	const char *path; /* as its process saw it */
	const char *root; /* what to put before that process's paths; "" if they are ours */
	bool has_run;	  /* and was not merely handed to us */
};

/*
 * As store_keep(). A debug file that cannot be kept is a warning. The outcome is KEEP_ADDED if any
 * of the files was added. `store` is what store_for_file() gave for the binary.
 */
enum keep_outcome store_take_in(const struct store *store, const struct intake *intake,
				struct cookies *cookies, const struct listener *listener,
				struct error *err);

struct key companion_key(const struct companion *companion, const struct cookies *binary);
