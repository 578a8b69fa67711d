/*
 * This machine, as the host of a recording. It opens each file as soon as it is mapped, proves it
 * to be that file, and has it stored once it is hit. It knows the running kernel, and /proc.
 */
#pragma once

#include "dso/store/store.h"
#include "recorder/core/pipeline.h"

/* Borrows its arguments. With `copies` false, the store is only read. False when out of memory. */
bool local_host_attach(struct pipeline *pipeline, const struct store *store, bool copies,
		       const struct listener *listener);
