/*
 * A file that is written first and takes its name in a single step. Where the file system allows,
 * it has no name until then, so that not even kill -9 leaves anything behind.
 */
#pragma once

#include "base/io.h"

struct draft {
	int fd;
	bool is_pending;
	struct path temporary; /* its name in `parent`, if only for a moment */
	bool is_named;
	bool is_callers; /* it was opened with the caller's rights, and goes on with them */
	bool has_parent;
	int parent; /* the directory */
};

#define DRAFT_INIT                                                                                 \
	{                                                                                          \
		.fd = -1                                                                           \
	}

/* Creates the draft in `directory`, with mode 0600. False with errno set; close it even so. */
bool draft_open(struct draft *draft, const char *directory);
/* The same in an open directory, whose descriptor it takes over whatever the result. */
bool draft_open_in(struct draft *draft, int parent);
/* Whether all writes so far succeeded: a network file system tells only when a file is closed. */
bool draft_is_written(const struct draft *draft);
/* Does the part of publishing that a full disk can refuse. */
bool draft_prepare(struct draft *draft);
/*
 * Names it, within the same file system. If a file has that name, the draft is synced first, so
 * that a power cut leaves one of the two. It stays open.
 */
bool draft_publish(struct draft *draft, const char *path);
/* The same without a sync. Unless it `replaces`, a name that is taken gives EEXIST. */
bool draft_publish_at(struct draft *draft, int directory, const char *path, bool replaces);
/* Closes it, and removes it unless it was published. */
void draft_close(struct draft *draft);
/* Whether a directory entry is a draft, perhaps of a process that was killed. */
bool draft_is_name(const char *name);
