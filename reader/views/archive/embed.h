/* Writes a trace again with the names of its sampled addresses built in. */
#pragma once

#include "reader/profile/profile.h"

/* The profile must be named, and not filtered. */
bool profile_write_embedded(const struct profile *profile, int fd, struct error *err);
