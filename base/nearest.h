/* Finds what the user meant by a word that is slightly wrong. */
#pragma once

#include "base/util.h"

struct nearest {
	const char *typed;
	const char *best; /* NULL while nothing has come close */
	size_t distance;
	bool takes_starts; /* a word is near if what was typed is the start of it */
};

void nearest_offer(struct nearest *nearest, const char *word);
