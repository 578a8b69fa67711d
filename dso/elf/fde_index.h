/*
 * The bounds of a binary's functions as its unwind tables give them, one FDE for each. They survive
 * stripping, and so tell which addresses belong together when nothing has their name.
 */
#pragma once

#include "base/range_sort.h"
#include "dso/symbolize/workspace.h"

/* A zeroed index is empty. */
struct fde_index {
	struct ranges ranges;
};

/* Reads .eh_frame and .debug_frame. */
void fde_index_read(struct fde_index *index, struct workspace *work);
void fde_index_free(struct fde_index *index);

/* The last FDE to start at or before `address`, which may end before it. Empty if there is none. */
struct range fde_index_before(const struct fde_index *index, uint64_t address);
