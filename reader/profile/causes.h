/* The names of wakers and locks. */
#pragma once

#include "reader/profile/profile.h"

/* The last step of naming: gives a name to each of the profile's wakers and locks that has none. */
bool causes_name(struct profile *profile, struct error *err);
