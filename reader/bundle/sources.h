/* Adds the source files of sampled code to a bundle. */
#pragma once

#include "reader/bundle/pack.h"

/* Warns of each that may not be what was compiled, and of those that were not found. */
bool packer_add_sources(struct packer *packer, struct profile *profile, struct error *err);
