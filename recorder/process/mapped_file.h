/* The search for the very file behind a mapping of a running process. */
#pragma once

#include "recorder/core/mapping.h"

/* False unless the file that it opens is shown to be the one that was mapped. */
bool mapping_open_file(const struct mapping *mapping, struct mapped_file *file);
/* Whether that path leads to it. */
bool mapping_is_at(const struct mapping *mapping, struct path path);
/* Whether a file with the mapping's inode may have been written since it was mapped. */
bool mapping_is_outdated(const struct mapping *mapping, const struct stamp *stamp);
/* Adds what /proc does not tell, while the file is sure to be mapped: its generation and build-id.
 */
void mapping_pin(struct mapping *mapping);
/* A file that holds the vdso which the mapping is of, or -1. */
int mapping_copy_vdso(const struct mapping *mapping);
