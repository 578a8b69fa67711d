/*
 * Whose word a path is. A binary names its sources, and a trace its binaries, so one from outside
 * could name any file of ours. Nothing in a file shows where it came from: only what the recorder
 * left beside it does.
 */
#pragma once

#include <sys/types.h>

#include "base/util.h"

/* A file's owner, here, is the one that it had when it ran on this machine. This is any other's. */
#define OWNER_UNKNOWN ((uid_t)-1)

uid_t owner_of_file(int fd);
/* Root, ourselves, or the user who called sudo. */
bool owner_is_trusted(uid_t owner);
/* Of what was made from two files. */
uid_t owner_of_both(uid_t a, uid_t b);
/* Another user's binary speaks only for that user's files. */
bool owner_may_name(uid_t owner, int fd);

/* Marks a finished trace, with an extended attribute that holds for no copy of it. */
void trace_mark_as_local(int fd);
bool trace_is_local(int fd);
