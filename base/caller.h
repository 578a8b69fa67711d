/*
 * The user who became root through sudo, doas or pkexec, and whose files ours should be. Where that
 * user can lay symbolic links, root works with no more than the user's rights to files.
 */
#pragma once

#include "base/io.h"

struct caller {
	uid_t uid;
	gid_t gid;
	struct path home; /* empty unless there is one that is the caller's own */
};

/* NULL unless we are root on another user's behalf. */
const struct caller *caller_get(void);

/*
 * If `wanted`, and if there is a caller, this thread has only the caller's rights to files, and
 * what it creates is the caller's, until the end of the scope. Scopes may nest. They preserve
 * errno.
 */
#define AS_CALLER_IF(wanted)                                                                       \
	AUTO(caller_leave) __attribute__((unused)) bool as_caller_ = caller_enter(wanted)

bool caller_enter(bool wanted);
void caller_leave(const bool *has_entered);
/* Whether this thread is in such a scope. */
bool caller_is_entered(void);

/* Whether the open file's own mode lets the caller read it. True if there is no caller. */
bool caller_may_read(int fd);
/* Whether the caller owns a part of the path, or could create what is missing of it. */
bool caller_has_hand_in(const char *path);

/* As open_regular_in(), but root has only the rights of the owner and the group of `whose`. */
int open_regular_as(const struct stat *whose, int root, const char *path);
