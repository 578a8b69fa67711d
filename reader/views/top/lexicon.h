/*
 * Turns the frames of a live trace into the entries that they count for. Unlike profile_name() it
 * keeps each binary open and names an address once, when it first appears. It keeps no stacks.
 */
#pragma once

#include "reader/profile/profile.h"
#include "reader/views/top/board.h"

struct lexicon {
	struct profile *profile;
	struct map modules;   /* by object */
	struct map dsos;      /* by name */
	struct map functions; /* by dso and name, to a list of namesakes */
	struct map spellings; /* from the linker's name to the plain one */
	struct map sites;     /* by object and offset */
	struct pool strings;
	struct places places;
	struct top_entries scratch;
	struct module *unparked; /* the one with parked files whose symbolizer is open */
	bool needs_resolving;
	size_t unsettled; /* binaries whose names are missing, but may be on their way */
};

struct meaning {
	struct top_entry *dso;
	struct top_entry *const *functions; /* outermost first; at least one */
	size_t depth;
};

/* Says that an object is in a stack. False when out of memory. */
bool lexicon_expect(struct lexicon *lexicon, uint32_t object);
/* Finds the files of all that are expected. To be called after reading, and before looking up. */
bool lexicon_prepare(struct lexicon *lexicon, struct error *err);
/* The meaning lasts until the next call; its entries, as long as the lexicon. */
bool lexicon_look_up(struct lexicon *lexicon, const struct frame *frame, struct meaning *out,
		     struct error *err);
void lexicon_free(struct lexicon *lexicon);
