/*
 * An open file keeps its file system from being unmounted. So that a command can unmount what it
 * has mounted, the recorder works from copies of the files there.
 */
#pragma once

#include "base/vec.h"
#include "recorder/core/mapping.h"

/* Those that were there before the command started. */
struct mounts {
	struct indices ids;
};

/* If they cannot be read there are none, and no file is ever let go. */
void mounts_read(struct mounts *mounts);
void mounts_free(struct mounts *mounts);
/* Swaps what the file holds of a later mount for a copy, where that is needed and cheap. */
void mounts_let_go(const struct mounts *mounts, struct mapped_file *file);
