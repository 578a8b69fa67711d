/* The live heap and the resident size over time, thinned so that no top and no end is lost. */
#pragma once

#include "reader/profile/profile.h"

struct curve_point {
	uint64_t time, bytes; /* from then on */
};

/* Of each step of time, it has the highest value and the last. */
struct curve {
	VEC(struct curve_point) points;
	size_t top_of_step; /* the index of the latest step's highest point */
};

struct heap_levels {
	struct thread_record thread; /* one of the process or the run */
	size_t run;		     /* of a process: an index */
	struct curve live, resident;
};

struct heap_curves {
	const struct profile *profile;
	struct range times; /* those of the trace that pass the filter */
	uint64_t step;
	VEC(struct heap_levels) processes, runs;
	struct heap_levels sum;	       /* of the runs, from curves_sum() on */
	struct map by_process, by_run; /* each to an index plus 1 */
	struct map by_pid;	       /* the last that told its RSS, since an exit names no run */
};

/* All are false when out of memory. The curves need freeing whatever the result. */
bool curves_init(struct heap_curves *curves, const struct profile *profile);
/* These two take what a replay gives. */
bool curves_take_change(struct heap_curves *curves, uint64_t time, const struct bucket *block,
			enum heap_change fate);
bool curves_take_record(struct heap_curves *curves, const struct record *record);
bool curves_sum(struct heap_curves *curves);
void curves_free(struct heap_curves *curves);

/* The moment of the event `peak`, or with several runs the top of their sum. */
struct curve_point curves_peak(const struct heap_curves *curves);
