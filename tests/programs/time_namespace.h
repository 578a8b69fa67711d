/* This needs _GNU_SOURCE. */
#pragma once

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

/* Puts the children of this process in a time namespace. The offset is "SECONDS NANOSECONDS". */
static inline void shift_children(const char *offset)
{
	FILE *file = unshare(CLONE_NEWTIME) == 0 ? fopen("/proc/self/timens_offsets", "w") : NULL;

	if (!file || fprintf(file, "monotonic %s\n", offset) < 0 || fclose(file) != 0)
		exit(1);
}
