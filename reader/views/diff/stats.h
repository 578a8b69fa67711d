/*
 * Judges changes in cost from a table of numbers. It knows nothing of traces, so that it can be
 * held against simulations. docs/diff.md explains the method.
 */
#pragma once

#include "base/util.h"

#define MOST_RUNS_HINTED 500
/* The chances of a false alarm that the total, and all rows together, are allowed. */
#define TOTAL_ALPHA 0.015
#define ROWS_ALPHA 0.025

enum side {
	OLD,
	NEW,
	SIDES,
};

enum verdict {
	VERDICT_UNSURE,
	VERDICT_SAME,
	VERDICT_IN_STEP, /* it grew in the slow spans, but no more than the rest of them */
	/* From here on, the change is significant. */
	VERDICT_SLOWER,
	VERDICT_FASTER,
	VERDICT_NEW,
	VERDICT_GONE,
};

/* By how much a side's mean cost may be too low beside the other's, for all that its runs show. */
struct doubts {
	double total;
	double sampled; /* of a row: any may have all the time that the other side saw better */
	double unseen;	/* of the row for the time that has no samples */
};

struct experiment {
	size_t runs[SIDES];
	bool is_interleaved;
	/* These two are fractions: 0.05 is 5%. */
	double drift; /* what runs that were not interleaved may differ by for no reason */
	double threshold;
	bool has_intervals; /* costs are lengths of time that were measured, or some of them are */
	struct doubts doubts[SIDES];

	bool is_heap;		  /* costs are bytes, and the rest is only for those */
	bool is_peak;		  /* they are of the moment when their sum was largest */
	bool is_one_recording;	  /* the sides are pieces of it, so there can be no more runs */
	double strides[SIDES];	  /* a smaller block may have no sample; 0 if all have one */
	double byte_worth[SIDES]; /* what a byte adds to a run's cost */

	double spans[SIDES]; /* how many ordinary and slow ones are compared; else 0 */
	bool rows_overlap;   /* for those: one row's cost may be part of another's */
};

/* The sampled blocks behind a row of a heap, over all runs of a side. */
struct block_sums {
	double bytes, calls;
	/* These are of the side's mean. The second is the part from blocks taken over from the
	 * other. */
	double variance, shared_variance;
};

/* The weights behind a row, over all runs of a side. */
struct moments {
	double count, sum, squares;
};

/* They err in different ways. */
enum weight_kind {
	WEIGHT_SAMPLED,
	WEIGHT_BLOCKED,
	WEIGHT_READY,
	WEIGHT_KINDS,
};

struct measure {
	double *costs[SIDES]; /* one for each run */
	uint64_t samples[SIDES];

	/* The results. Changes are fractions, and infinite if the old cost is zero. */
	double mean[SIDES];
	double change, low, high;
	enum verdict verdict;
	unsigned runs_to_settle; /* a side, interleaved; 0 if it is settled, or out of reach */

	/* An input, which is needed for off-CPU intervals and wherever samples differ in weight. */
	union {
		struct moments weights[SIDES][WEIGHT_KINDS];
		struct block_sums blocks[SIDES]; /* for a heap */
	};
	/* And the part of the mean that the machine's state can multiply, as with page faults. */
	double erratic[SIDES];
	bool is_unseen;
};

/*
 * Judges the total and `count` rows, which lie `stride` bytes apart, as one family of tests. False
 * when out of memory.
 */
bool stats_judge(const struct experiment *experiment, struct measure *total, struct measure *rows,
		 size_t count, size_t stride);

static inline struct measure *measure_at(struct measure *rows, size_t index, size_t stride)
{
	return (struct measure *)((char *)rows + index * stride);
}

const char *verdict_name(enum verdict verdict);

static inline bool verdict_is_significant(enum verdict verdict)
{
	return verdict >= VERDICT_SLOWER;
}

static inline bool verdict_is_worse(enum verdict verdict)
{
	return verdict == VERDICT_SLOWER || verdict == VERDICT_NEW;
}
