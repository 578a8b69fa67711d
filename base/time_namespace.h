/*
 * A time namespace adds an offset to the CLOCK_MONOTONIC of its processes, but not to the times
 * that the kernel puts on events. This is inline because libtr-mark has it too, and links libc
 * only.
 */
#pragma once

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/util.h"

/* The kernel's PROC_TIME_INIT_INO. */
#define INITIAL_TIME_NAMESPACE 0xeffffffa

/* Of the files in a process's folder of /proc. `pid` 0 is this process. */
struct proc_path {
	char text[48];
};

static inline struct proc_path time_namespace_path(pid_t pid, const char *name)
{
	struct proc_path path;

	if (pid)
		snprintf(path.text, sizeof(path.text), "/proc/%d/%s", pid, name);
	else
		snprintf(path.text, sizeof(path.text), "/proc/self/%s", name);
	return path;
}

/* 0 if it cannot be known. */
static inline uint64_t time_namespace_inode(pid_t pid, const char *link)
{
	struct stat status;

	return stat(time_namespace_path(pid, link).text, &status) == 0 ? status.st_ino : 0;
}

/* The kernel shows only the offsets of the namespace that a process's children will be in. */
static inline bool time_namespace_read(pid_t pid, uint64_t namespace, int64_t *offset)
{
	AUTO_CLOSE int fd = -1;
	char text[128] = "", *at = text + strlen("monotonic");
	uint64_t seconds;

	if (time_namespace_inode(pid, "ns/time_for_children") != namespace)
		return false;
	fd = open(time_namespace_path(pid, "timens_offsets").text, O_RDONLY | O_CLOEXEC);
	if (fd < 0 || read(fd, text, sizeof(text) - 1) < 0 || !starts_with(text, "monotonic"))
		return false;
	seconds = strtoll(at, &at, 10);
	*offset = (int64_t)(seconds * NS_PER_SECOND + strtoull(at, NULL, 10));
	return true;
}

/*
 * By how much the process's clock is ahead of the kernel's. The parent is asked if the process has
 * made a new namespace for its children. False, with `offset` as it was, if /proc does not tell.
 */
static inline bool time_namespace_offset(pid_t pid, pid_t parent, int64_t *offset)
{
	int saved = errno;
	uint64_t namespace = time_namespace_inode(pid, "ns/time");
	bool is_known = namespace == INITIAL_TIME_NAMESPACE;

	if (is_known)
		*offset = 0;
	else
		is_known = time_namespace_read(pid, namespace, offset) ||
			   (namespace && time_namespace_read(parent, namespace, offset));
	errno = saved;
	return is_known;
}
