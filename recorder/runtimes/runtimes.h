/* The runtimes that tr knows. Each is a folder here, and a line in the table of runtimes.c. */
#pragma once

#include "recorder/core/objects.h"

/* They look into live processes, so they are of no use to an import. False when out of memory. */
bool runtimes_attach(struct objects *objects, const struct listener *listener);
