/* Finds the largest RSS that any one process had, from a trace's resident records. */
#pragma once

#include "reader/profile/profile.h"

struct resident_process {
	uint64_t run, pid;
	uint64_t bytes;	     /* the most that it is known to have had within the times */
	uint64_t first_peak; /* the kernel's in its first record, which may be of any time before */
	uint64_t last_peak;
};

/* All zero at first. */
struct resident_peaks {
	VEC(struct resident_process) processes;
	struct map index; /* plus 1 */
};

/* False when out of memory. */
bool resident_peaks_add(struct resident_peaks *peaks, const struct record *record,
			struct range times);
/*
 * Puts it into the summary. `comms` names the processes that the filter takes, by run and pid. If
 * the heap has a past before the times that are read, the kernel's peaks may lie in that.
 */
void resident_peaks_choose(const struct resident_peaks *peaks, const struct map *comms,
			   bool has_past, struct profile *profile);
void resident_peaks_free(struct resident_peaks *peaks);
