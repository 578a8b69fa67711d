#include "reader/views/diff/heap_stats.h"

#include <math.h>

#include "reader/views/diff/student.h"

/* Allocators round sizes up to this, so a smaller change is none, whatever its percentage. */
#define GRANULE 16
/* By how many standard errors the choice of its moment can move a peak. */
#define PEAK_ERRORS 2
#define RUNS_TO_TRUST 3

/* All but `freedom` are of the sides' means. */
struct byte_estimate {
	double mean[SIDES];
	double most[SIDES];	/* with what is known to be missing */
	double least[SIDES];	/* without what is known to be too much */
	double variance[SIDES]; /* from the samples that only this side has */
	double shared;		/* and from those that both have */
	double grain[SIDES];	/* what one more sample would have added */
	double run_variance[SIDES], freedom;
};

static double square(double value)
{
	return value * value;
}

/* Whether each side has the row in blocks so large that the other could not have missed them. */
static bool is_exact(const struct experiment *experiment, const struct measure *row)
{
	for (enum side side = OLD; side < SIDES; side++) {
		const struct block_sums *blocks = &row->blocks[side];

		if (!row->samples[side] || blocks->variance > 0 ||
		    blocks->bytes < blocks->calls * experiment->strides[!side])
			return false;
	}
	return true;
}

/* Welch's. A side with one run is taken to vary as the other does. */
static void estimate_runs(struct byte_estimate *estimate, const struct measure *row,
			  const size_t runs[SIDES])
{
	double spread = 0, *variance = estimate->run_variance;

	for (enum side side = OLD; side < SIDES; side++) {
		enum side from = runs[side] > 1 ? side : !side;
		double freedom = MAX((double)runs[from] - 1, 1);

		for (size_t i = 0; i < runs[from]; i++)
			variance[side] += square(row->costs[from][i] - row->mean[from]);
		variance[side] /= freedom * (double)runs[side];
		spread += square(variance[side]) / freedom;
	}
	estimate->freedom = MAX((double)MAX(runs[OLD], runs[NEW]) - 1, 1);
	if (spread > 0 && MIN(runs[OLD], runs[NEW]) > 1)
		estimate->freedom = square(variance[OLD] + variance[NEW]) / spread;
}

static struct byte_estimate estimate_bytes(const struct experiment *experiment,
					   const struct measure *row, const double doubts[SIDES])
{
	const struct block_sums *blocks = row->blocks;
	const double *strides = experiment->strides;
	double drift = experiment->is_interleaved ? 0 : experiment->drift;
	struct byte_estimate estimate = {
		.shared = MIN(blocks[OLD].shared_variance + blocks[NEW].shared_variance,
			      MIN(blocks[OLD].variance, blocks[NEW].variance)),
	};

	estimate_runs(&estimate, row, experiment->runs);
	for (enum side side = OLD; side < SIDES; side++) {
		double runs = (double)experiment->runs[side], bias = 0;
		double variance = blocks[side].variance;
		double step = strides[side] * experiment->byte_worth[side];

		/*
		 * The samples give a bound, which stratified ones often stay far below. The runs
		 * show how far, though not to less than one sample in each.
		 */
		if (runs >= RUNS_TO_TRUST)
			variance = MIN(variance, estimate.run_variance[side] + square(step) / runs);

		/* Chance has a say in when the peak was, and the same in sides sampled alike.
		 */
		if (experiment->is_peak && strides[side] > strides[!side])
			bias = PEAK_ERRORS * sqrt(blocks[side].variance * runs) *
			       (1 - sqrt(strides[!side] / strides[side]));
		estimate.mean[side] = row->mean[side];
		estimate.most[side] = row->mean[side] * (1 + drift) + doubts[side] + bias;
		estimate.least[side] = MAX(row->mean[side] - bias, 0);
		estimate.variance[side] = MAX(variance - estimate.shared, 0);
		if (!is_exact(experiment, row))
			estimate.grain[side] = step / runs;
	}
	return estimate;
}

/*
 * Fieller's bound: the least ratio r for which `top` - r * `bottom` is within its margin of zero.
 * The other arguments are the squares of the two margins, and the part of them that is common.
 */
static double least_ratio(double top, double bottom, double below_top, double above_bottom,
			  double common)
{
	double clear = square(top) - below_top, cross = top * bottom - common;

	if (clear <= 0 || isinf(bottom))
		return 0;
	return clear /
	       (cross + sqrt(MAX(square(cross) - (square(bottom) - above_bottom) * clear, 0)));
}

/*
 * The least that a side can be, as a multiple of the other, at `z` standard errors of sampling. The
 * other's margin is that of the larger cost which it may have, so it is not zero without samples.
 */
static double least_by_sampling(const struct byte_estimate *estimate, enum side side, double z)
{
	double common = z * z * estimate->shared, half = z * z * estimate->grain[!side] / 2;
	double above = half + sqrt(square(half) + z * z * estimate->variance[!side]);

	return least_ratio(estimate->least[side], estimate->most[!side],
			   z * z * estimate->variance[side] + common, square(above) + common,
			   common);
}

/* The runs' own spread includes the sampling error, but a few runs may agree by luck. */
static double least_95(const struct byte_estimate *estimate, enum side side)
{
	const double *variance = estimate->run_variance;
	double t = variance[OLD] + variance[NEW] > 0 ? student_95(estimate->freedom) : 0;

	return MIN(least_by_sampling(estimate, side, student_95(INFINITY)),
		   least_ratio(estimate->least[side], estimate->most[!side], t * t * variance[side],
			       t * t * variance[!side], 0));
}

static enum verdict verdict_of(const struct experiment *experiment,
			       const struct byte_estimate *estimate, double alpha)
{
	enum side higher = estimate->mean[NEW] > estimate->mean[OLD] ? NEW : OLD;
	double low = least_95(estimate, NEW), high = 1 / least_95(estimate, OLD);
	double gap = estimate->least[higher] - estimate->most[!higher];
	double error = sqrt(estimate->run_variance[OLD] + estimate->run_variance[NEW]);

	if (low >= 1 - experiment->threshold && high <= 1 + experiment->threshold)
		return VERDICT_SAME;
	if ((low <= 1 && high >= 1) ||
	    least_by_sampling(estimate, higher, normal_beyond(alpha)) <= 1 ||
	    (error > 0 && student_tails(gap / error, estimate->freedom) >= alpha))
		return VERDICT_UNSURE;
	if (gap < GRANULE * experiment->byte_worth[higher])
		return VERDICT_SAME;
	if (estimate->mean[!higher] <= 0)
		return higher == NEW ? VERDICT_NEW : VERDICT_GONE;
	return higher == NEW ? VERDICT_SLOWER : VERDICT_FASTER;
}

/* How many runs a side would give a verdict, if the estimate stayed what it is. */
static unsigned runs_to_settle(const struct experiment *experiment, const struct byte_estimate *now,
			       double alpha)
{
	const size_t *runs = experiment->runs;

	for (unsigned count = MAX(MIN(runs[OLD], runs[NEW]) + 1, 3); count <= MOST_RUNS_HINTED;
	     count += 1 + count / 4) {
		struct byte_estimate then = *now;

		then.freedom = 2.0 * count - 2;
		for (enum side side = OLD; side < SIDES; side++) {
			double shrink = (double)runs[side] / count;

			then.variance[side] *= shrink;
			then.run_variance[side] *= shrink;
			then.grain[side] *= shrink;
		}
		if (verdict_of(experiment, &then, alpha) != VERDICT_UNSURE)
			return count;
	}
	return 0;
}

void stats_judge_bytes(const struct experiment *experiment, struct measure *row,
		       const double doubts[SIDES], double alpha)
{
	struct byte_estimate estimate = estimate_bytes(experiment, row, doubts);

	row->low = least_95(&estimate, NEW) - 1;
	row->high = 1 / least_95(&estimate, OLD) - 1;
	/* Without a margin, rounding must not make one. */
	if (row->high - row->low < 1e-6 * (1 + row->low))
		row->low = row->high = row->change;
	row->verdict = verdict_of(experiment, &estimate, alpha);
	if (row->verdict == VERDICT_UNSURE && !experiment->is_one_recording)
		row->runs_to_settle = runs_to_settle(experiment, &estimate, alpha);
}
