/*
 * Loads a profile by way of the trace's index. Segments decode alone, so each CPU takes a row of
 * them, and those outside the filter's times are not read at all.
 */
#pragma once

#include "reader/profile/profile.h"

/*
 * The profile must have its input, and nothing else yet. False if there is nothing to gain, or if
 * anything at all is amiss; it is then as it was, and reading from the start will say what.
 */
bool profile_load_in_parallel(struct profile *profile);
