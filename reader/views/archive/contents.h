/* What makes a trace readable elsewhere: files in a bundle, or names in the trace itself. */
#pragma once

#include "reader/profile/profile.h"
#include "reader/trace/bundle/pack.h"

/* Takes a named profile's trace, and the files that were found for its stacks and locks. */
bool packer_add_profile(struct packer *packer, struct profile *profile, struct error *err);
/* Those of sampled code. Warns of each that may not be what was compiled, and of any left out. */
bool packer_add_sources(struct packer *packer, struct profile *profile,
			const struct strings *directories, struct error *err);

/* Writes the trace again, with its names built in. The profile must be named, and not filtered. */
bool profile_write_embedded(struct profile *profile, int fd, struct error *err);
