/*
 * Decides which inline frames are the same function. Clones and inlined copies are; static
 * functions of different files, and overloads, are not.
 */
#pragma once

#include "reader/profile/profile.h"

/* The functions of one profile, by what identifies them. A zeroed index is empty. */
struct function_index {
	/* Code with neither a name nor a file is one function, not one for each address. */
	bool merges_unknown;

	struct profile *profile;
	struct arena arena;
	struct map spellings; /* by the linker's name */
	struct map namesakes; /* by name and dso, to the first such function */
	struct map names;     /* by name and dso, to a number */
	struct map families;  /* by that number and unit */
	struct map functions; /* by family and signature */
	struct map blocks;    /* of generated code, to the range of their sites */
};

/*
 * Gives each inline frame its function. One that an earlier call made stays, though it may gain a
 * signature and a detail. False when out of memory.
 */
bool function_index_assign(struct function_index *index, struct profile *profile);
void function_index_free(struct function_index *index);
