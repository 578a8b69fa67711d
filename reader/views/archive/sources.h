/* Adds the source files of sampled code to a bundle. */
#pragma once

#include "reader/views/archive/pack.h"

/* Warns of each that may not be what was compiled, and of those that were left out. */
bool packer_add_sources(struct packer *packer, struct profile *profile,
			const struct strings *directories, struct error *err);
