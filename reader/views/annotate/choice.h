/* Finds the functions that a user means by a word. */
#pragma once

#include "reader/profile/aggregate.h"

/*
 * Keeps the rows that the word fits best, by the first of these that fits any: a name as reports
 * or the linker spell it; a glob; a name without its scopes or its template's arguments. If none
 * is left, the error offers the nearest name.
 */
bool rows_choose(struct rows *rows, const struct profile *profile, const char *word,
		 struct error *err);
