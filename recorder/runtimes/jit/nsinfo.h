/*
 * Where a process keeps the files that describe its code, as it sees things itself. Whoever owns
 * the process chooses what lies at those paths, so only its own regular files are ever opened.
 */
#pragma once

#include "recorder/core/mapping.h"

struct jit_nsinfo {
	uint32_t pid;
	uint32_t inner_pid; /* in its own namespace; 0 if it was gone before it could be asked */
	uid_t owner;
	int tmp; /* its /tmp, or -1 if that is ours */
};

void nsinfo_find(struct jit_nsinfo *nsinfo, uint32_t pid);
/* For a child that has gone, and can only be taken to have lived where its parent does. */
void nsinfo_inherit(struct jit_nsinfo *nsinfo, const struct jit_nsinfo *parent);
void nsinfo_close(struct jit_nsinfo *nsinfo);

/* These give -1 if there is no such file. If there is one that must not be read, `why` is set. */
int nsinfo_open_map(const struct jit_nsinfo *nsinfo, const char **why);
int nsinfo_open_dump(const struct jit_nsinfo *nsinfo, const struct mapping *mapping,
		     const char **why);

bool mapping_is_jitdump(const struct mapping *mapping);
/* By how much its CLOCK_MONOTONIC is ahead of the trace's clock. If it has gone, ours. */
int64_t nsinfo_clock_offset(const struct jit_nsinfo *nsinfo);
/* A descriptor by which to learn later how the process ended, or -1. */
int nsinfo_watch(const struct jit_nsinfo *nsinfo);
/* Whether it is known to have died of a signal. */
bool nsinfo_was_killed(const struct jit_nsinfo *nsinfo, int watch);
/* Whether the process has that file open for writing; and for that, but not for appending. */
bool nsinfo_writes(const struct jit_nsinfo *nsinfo, int fd);
bool nsinfo_overwrites(const struct jit_nsinfo *nsinfo, int fd);
