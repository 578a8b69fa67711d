/*
 * Decides which inline frames are the same function. Clones and inlined copies are; static
 * functions of different files, and overloads, are not.
 */
#pragma once

#include "reader/profile/profile.h"

/* Gives each inline frame its function. False when out of memory. */
bool profile_find_functions(struct profile *profile);
