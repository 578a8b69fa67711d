/*
 * Gives the sites of a profile their inline frames, and those their functions. A file is named all
 * at once, with a binary to each CPU. A live trace is named again whenever it has grown, and then a
 * symbol cache keeps binaries open, looks each address up once, and keeps functions as they were.
 */
#pragma once

#include "reader/profile/functions.h"

enum naming {
	NAMING_FUNCTIONS, /* with what is inlined in them, unless the options say no */
	NAMING_LINES,	  /* and lines in any case */
	NAMING_QUICK,	  /* for those who will not look at functions */
};

/* Resolves the sampled binaries, warns of those that are missing, and names all sites. Once only.
 */
bool profile_name(struct profile *profile, enum naming naming, struct error *err);

/* A zeroed cache is empty. It serves one profile and one thread, and is freed before the profile.
 */
struct symbol_cache {
	struct map binaries; /* by id, to a struct binary_symbols */
	struct arena arena;
	struct function_index functions;
};

/* Makes the inline frames anew, for the sites that there are now. After profile_resolve(). */
bool symbol_cache_name(struct symbol_cache *cache, struct profile *profile, enum naming naming,
		       struct error *err);
void symbol_cache_free(struct symbol_cache *cache);
