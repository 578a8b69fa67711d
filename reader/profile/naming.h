/* Names each distinct address of a profile, once, and a binary to each CPU. */
#pragma once

#include "reader/profile/profile.h"

enum naming {
	NAMING_FUNCTIONS, /* with what is inlined in them, unless the options say no */
	NAMING_LINES,	  /* and lines in any case */
	NAMING_QUICK,	  /* for those who will not look at functions */
};

/*
 * Resolves the sampled binaries, warns of those that are missing, and fills in the inline frames.
 * When a profile has grown it may be called again, which makes all inline frames and functions
 * anew.
 */
bool profile_name(struct profile *profile, enum naming naming, struct error *err);
