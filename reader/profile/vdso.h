/* Finds the code of a vdso, which nothing else looks for, as its names are in the trace. */
#pragma once

#include "reader/profile/profile.h"

/* Not to find it is no failure. The result needs resolution_free() in any case. */
bool profile_find_vdso(struct profile *profile, const struct binary *binary, struct resolution *out,
		       struct error *err);
