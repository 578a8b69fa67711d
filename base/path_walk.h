/*
 * Finds where a path leads without being misled by what another user has planted on the way. Root
 * trusts only what is root's. Others distrust what a third user has put in a directory like /tmp,
 * as the kernel does if fs.protected_symlinks and fs.protected_fifos are set.
 */
#pragma once

#include "base/io.h"

/* Whether whoever this thread acts as should distrust an entry of the directory `parent`. */
bool is_planted(int parent, const struct stat *entry);
/* Nobody can lay a link there, and the text of one does not tell where it leads. */
bool is_in_proc(int fd);

/*
 * Opens the directory that holds, or would hold, what `path` leads to, and gives its name there.
 * That is no symbolic link, unless it is one of /proc's. At a planted link the result is -1, with
 * EPERM.
 */
int open_parent(const char *path, struct path *name);
