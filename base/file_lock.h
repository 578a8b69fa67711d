/*
 * Keeps a trace that is being written from being moved or replaced. Its writer holds an exclusive
 * flock(), as libtr-mark does too. Whoever wants its name must first get a lock on it.
 */
#pragma once

#include "base/io.h"

/* Both do nothing where the file system has no locks. */
void file_lock(int fd);
void file_unlock(int fd);

/*
 * Locks the regular file that has that name in the directory `parent`, until `fd` is closed. That
 * is -1 if it cannot be locked. False with EBUSY if it is being written, or ENOENT if there is
 * none.
 */
bool file_lock_at(int parent, const char *name, bool is_exclusive, int *fd);
