/* The names of wakers and locks. */
#pragma once

#include "reader/profile/profile.h"

/* The last step of profile_name(): gives each of the profile's wakers and locks its name. */
bool causes_name(struct profile *profile, struct error *err);
