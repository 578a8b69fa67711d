#include "reader/views/diff/stats.h"

#include <math.h>

#include "reader/trace/trace.h"
#include "reader/views/diff/heap_stats.h"
#include "reader/views/diff/span_stats.h"
#include "reader/views/diff/student.h"

/* Only for the hint, and only when no side has two runs to measure it by. */
#define ASSUMED_VARIATION 0.05
/* What the scheduler adds to a row's waits in a run by chance, even where all of them agree. */
#define JITTER_NS 5e5

/*
 * A single run may be an odd one, by much more than the means of several drift. These multiples of
 * the drift are what real programs differ from themselves by, beside neighbours that thrash the
 * caches: a row by a factor and then by a part of the total, and the total by a larger factor.
 */
#define LONE_ROW_DRIFTS 2.5
#define LONE_SHARE_DRIFTS 0.8
#define LONE_TOTAL_DRIFTS 4
/* The part of the total that erratic costs may add on top. */
#define LONE_ERRATIC_DRIFTS 4

/* Changes are logarithms of ratios in this file, so that their errors add and are symmetric. */
struct estimate {
	double change;
	double run_error,
		freedom; /* from the differences between runs; 0 if there is but one a side */
	double sampling_error;
	/* The sampling error that makes a normal test agree with the likelihood of few samples. */
	double test_error;
};

struct test_setup {
	const struct experiment *experiment;
	const struct measure *total;
	double drift, threshold;
	bool has_lone_run;
	double *scratch[SIDES];
};

const char *verdict_name(enum verdict verdict)
{
	static const char *const names[] = { "unsure", "same", "in step", "slower",
					     "faster", "new",  "gone" };

	return names[verdict];
}

static double mean_of(const double *values, size_t count)
{
	double sum = 0;

	for (size_t i = 0; i < count; i++)
		sum += values[i];
	return sum / (double)count;
}

/* The variance of one run, relative to the square of the mean. */
static double relative_variance(const double *values, size_t count)
{
	double mean = mean_of(values, count), sum = 0;

	if (count < 2 || mean <= 0)
		return 0;
	for (size_t i = 0; i < count; i++)
		sum += (values[i] - mean) * (values[i] - mean);
	return sum / (double)(count - 1) / (mean * mean);
}

/* Welch's error and degrees of freedom. A side with one run is taken to vary as the other does. */
static void estimate_run_error(struct estimate *estimate, double *const costs[SIDES],
			       const size_t runs[SIDES])
{
	double variance[SIDES], sum = 0, spread = 0;

	for (enum side side = OLD; side < SIDES; side++) {
		enum side from = runs[side] > 1 ? side : !side;

		variance[side] = relative_variance(costs[from], runs[from]) / (double)runs[side];
		sum += variance[side];
		if (runs[side] > 1)
			spread += variance[side] * variance[side] / (double)(runs[side] - 1);
	}
	estimate->run_error = sqrt(sum);
	if (runs[OLD] < 2 || runs[NEW] < 2)
		estimate->freedom = MAX((double)MAX(runs[OLD], runs[NEW]) - 1, 1);
	else
		estimate->freedom = spread > 0 ? sum * sum / spread : 1;
}

static double deviance_term(double seen, double expected)
{
	return seen > 0 ? 2 * seen * log(seen / expected) : 0;
}

/* What one sample of the row adds to its mean. */
static double sample_worth(const struct test_setup *setup, const struct measure *row,
			   enum side side)
{
	const struct measure *from = row->samples[side] ? row : setup->total;

	if (!from->samples[side])
		return sample_worth(setup, row, !side);
	return from->mean[side] / (double)from->samples[side];
}

/* Unequal samples are as sure as fewer equal ones (Kish's effective size). */
static double effective_samples(const struct measure *row, enum side side)
{
	const struct moments *weights = &row->weights[side][WEIGHT_SAMPLED];

	return weights->squares > 0 ? weights->sum * weights->sum / weights->squares :
				      (double)row->samples[side];
}

/* By weight where that is known, since a few heavy samples may have most of the cost. */
static double share_of_total(const struct test_setup *setup, const struct measure *row,
			     enum side side)
{
	double all = setup->total->weights[side][WEIGHT_SAMPLED].sum;

	if (all > 0)
		return row->weights[side][WEIGHT_SAMPLED].sum / all;
	return percent_of(row->samples[side], setup->total->samples[side]) / 100;
}

/*
 * Off-CPU intervals are measured and not sampled, so several runs show all their error. In one run,
 * they are taken to come at random, unless their lengths are too even for that, as those of sleeps
 * are.
 */
static double interval_variance(const struct experiment *experiment, const struct moments *weights)
{
	const struct moments *blocked = &weights[WEIGHT_BLOCKED];
	double mean = blocked->count > 0 ? blocked->sum / blocked->count : 0;
	double spread = MAX(blocked->squares - mean * blocked->sum, 0);

	if (experiment->runs[OLD] > 1 || experiment->runs[NEW] > 1)
		return 0;
	return weights[WEIGHT_READY].squares + MIN(blocked->squares, 2 * spread + mean * mean);
}

/* The error of a side's mean that its weights show, relative to that mean. */
static double timed_error(const struct test_setup *setup, const struct measure *row, enum side side)
{
	const struct moments *weights = row->weights[side], *sampled = &weights[WEIGHT_SAMPLED];
	double all = setup->total->weights[side][WEIGHT_SAMPLED].sum, sum = 0;
	double variance = interval_variance(setup->experiment, weights) +
			  (double)setup->experiment->runs[side] * JITTER_NS * JITTER_NS;

	if (all > 0)
		variance +=
			sampled->squares * (1 - sampled->sum / all + 1 / MAX(sampled->count, 1));
	for (enum weight_kind kind = 0; kind < WEIGHT_KINDS; kind++)
		sum += weights[kind].sum;
	return sum > 0 ? sqrt(variance) / sum : 0;
}

/*
 * One long wait moves a logarithm far more than its relative error suggests, so no error is let be
 * smaller than a test of the plain difference makes it.
 */
static struct estimate estimate_timed_change(const struct test_setup *setup,
					     const struct measure *row)
{
	const size_t *runs = setup->experiment->runs;
	double gap = fabs(row->mean[NEW] - row->mean[OLD]),
	       larger = MAX(row->mean[OLD], row->mean[NEW]);
	double within = 0, between = 0, steepness;
	struct estimate estimate = {};

	for (enum side side = OLD; side < SIDES; side++) {
		enum side from = runs[side] > 1 ? side : !side;
		double error = timed_error(setup, row, side), mean = row->mean[side];

		/* A side with nothing stands at a hundredth of the other. */
		estimate.change += (side == NEW ? 1 : -1) * log(mean > 0 ? mean : larger / 100);
		estimate.sampling_error = hypot(estimate.sampling_error, error);
		within = hypot(within, error * mean);
		between =
			hypot(between, mean * sqrt(relative_variance(row->costs[from], runs[from]) /
						   (double)runs[side]));
	}
	estimate_run_error(&estimate, row->costs, runs);
	steepness = gap > 0 ? fabs(estimate.change) / gap : 0;
	estimate.test_error = estimate.sampling_error =
		MAX(estimate.sampling_error, within * steepness);
	estimate.run_error = MAX(estimate.run_error, between * steepness);
	return estimate;
}

/* The row must have a cost on one side at least. */
static struct estimate estimate_change(const struct test_setup *setup, const struct measure *row)
{
	double seen[SIDES], worth[SIDES], variance = 0, least_share = 1, expected_old, deviance;
	struct estimate estimate = {};

	for (enum side side = OLD; side < SIDES; side++) {
		double share = share_of_total(setup, row, side), counted;

		seen[side] = (double)row->samples[side];
		worth[side] = sample_worth(setup, row, side);
		/* The samples that there are stand for all of the cost, however few count. */
		if (seen[side] > 0) {
			seen[side] = effective_samples(row, side);
			worth[side] *= (double)row->samples[side] / seen[side];
		}
		counted = MAX(seen[side], 0.5);
		estimate.change += (side == NEW ? 1 : -1) * log(counted * worth[side]);
		/* Samples come at fixed steps, so only their split is unsure, not their sum. */
		variance += (1 - share) / counted +
			    (double)setup->experiment->runs[side] / (counted * counted) * share;
		least_share = MIN(least_share, share);
	}
	estimate.test_error = estimate.sampling_error = sqrt(variance);
	expected_old = (seen[OLD] + seen[NEW]) * worth[NEW] / (worth[OLD] + worth[NEW]);
	deviance = deviance_term(seen[OLD], expected_old) +
		   deviance_term(seen[NEW], seen[OLD] + seen[NEW] - expected_old);
	if (least_share < 0.5 && deviance > 1)
		estimate.test_error = fabs(estimate.change) * sqrt((1 - least_share) / deviance);
	estimate_run_error(&estimate, row->costs, setup->experiment->runs);
	return estimate;
}

/* The runs' own spread includes the sampling error, but a few runs may agree by luck. */
static double margin_95(const struct estimate *estimate, double drift)
{
	double by_runs =
		estimate->run_error > 0 ? student_95(estimate->freedom) * estimate->run_error : 0;

	return hypot(MAX(by_runs, student_95(INFINITY) * estimate->sampling_error), drift);
}

static bool is_significant(const struct estimate *estimate, double drift, double alpha)
{
	double excess;

	if (fabs(estimate->change) <= drift)
		return false;
	excess = sqrt(estimate->change * estimate->change - drift * drift);
	return student_tails(excess / estimate->test_error, INFINITY) < alpha &&
	       (estimate->run_error <= 0 ||
		student_tails(excess / estimate->run_error, estimate->freedom) < alpha);
}

/*
 * A machine that is slow for a moment slows all of a run, so a row varies much less beside the rest
 * of its run than by itself. If the rest has not changed, that can show that the row has.
 */
static bool stands_out(const struct test_setup *setup, const struct measure *row,
		       const struct estimate *own, double alpha)
{
	const size_t *runs = setup->experiment->runs;
	struct measure rest = { .costs = { setup->scratch[OLD], setup->scratch[NEW] } };
	struct estimate of_rest, relative;

	for (enum side side = OLD; side < SIDES; side++) {
		const struct moments *all = &setup->total->weights[side][WEIGHT_SAMPLED];
		const struct moments *part = &row->weights[side][WEIGHT_SAMPLED];

		for (size_t i = 0; i < runs[side]; i++) {
			rest.costs[side][i] = setup->total->costs[side][i] - row->costs[side][i];
			if (rest.costs[side][i] <= 0)
				return false;
		}
		rest.samples[side] = setup->total->samples[side] - row->samples[side];
		rest.weights[side][WEIGHT_SAMPLED] =
			(struct moments){ .sum = all->sum - part->sum,
					  .squares = all->squares - part->squares };
		rest.mean[side] = mean_of(rest.costs[side], runs[side]);
	}
	of_rest = estimate_change(setup, &rest);
	if (fabs(of_rest.change) > margin_95(&of_rest, 0))
		return false;
	for (enum side side = OLD; side < SIDES; side++)
		for (size_t i = 0; i < runs[side]; i++)
			rest.costs[side][i] = row->costs[side][i] / rest.costs[side][i];
	/* What the row gains by the luck of sampling, the rest loses. */
	relative = (struct estimate){ .change = own->change - of_rest.change,
				      .test_error = own->test_error + of_rest.sampling_error };
	estimate_run_error(&relative, rest.costs, runs);
	return relative.change * own->change > 0 && is_significant(&relative, 0, alpha);
}

static bool is_within_threshold(const struct test_setup *setup, double low, double high)
{
	return expm1(high) <= setup->threshold && expm1(low) >= -setup->threshold;
}

/* How many interleaved runs would give a verdict, if the estimate stayed what it is. */
static unsigned runs_to_settle(const struct test_setup *setup, struct estimate now, double alpha)
{
	const size_t *runs = setup->experiment->runs;
	double have = 2 / (1 / (double)runs[OLD] + 1 / (double)runs[NEW]);
	unsigned count = MAX((unsigned)have + !!setup->experiment->is_interleaved, 3);

	if (runs[OLD] < 2 && runs[NEW] < 2)
		now.run_error = hypot(ASSUMED_VARIATION * M_SQRT2, now.sampling_error);
	for (; count <= MOST_RUNS_HINTED; count += 1 + count / 4) {
		double shrink = sqrt(have / count);
		struct estimate then = { .change = now.change,
					 .run_error = now.run_error * shrink,
					 .freedom = 2.0 * count - 2,
					 .sampling_error = now.sampling_error * shrink,
					 .test_error = now.test_error * shrink };
		double margin = margin_95(&then, 0);

		if (is_significant(&then, 0, alpha) ||
		    is_within_threshold(setup, then.change - margin, then.change + margin))
			return count;
	}
	return 0;
}

static enum verdict direction_of(const struct measure *row)
{
	if (!row->samples[OLD] || !row->samples[NEW])
		return row->samples[NEW] ? VERDICT_NEW : VERDICT_GONE;
	return row->change > 0 ? VERDICT_SLOWER : VERDICT_FASTER;
}

static double doubt_of(const struct test_setup *setup, const struct measure *row, enum side side)
{
	const struct doubts *doubts = &setup->experiment->doubts[side];

	return row == setup->total ? doubts->total :
	       row->is_unseen	   ? doubts->unseen :
				     doubts->sampled;
}

/* What that doubt may have added to the change, toward the other side. */
static double bias_of(const struct test_setup *setup, const struct measure *row,
		      const struct estimate *estimate, enum side side)
{
	double base = row->mean[side] > 0 ? row->mean[side] :
					    row->mean[!side] * exp(-fabs(estimate->change));

	return log1p(doubt_of(setup, row, side) / base);
}

/* The most that a cost of `low` may come to in another run of the same program. */
static double lone_limit(const struct test_setup *setup, const struct measure *row, enum side lower,
			 double low)
{
	const double *total = setup->total->mean, *own = row->mean;
	double part = LONE_SHARE_DRIFTS * setup->experiment->drift * total[lower], pace = 1;

	/* A marker stands alone, as a total does. */
	if (row == setup->total || total[OLD] + total[NEW] <= 0)
		return low * exp(LONE_TOTAL_DRIFTS * setup->drift);
	/* If the rest is slower too, and that may be chance, the machine may have been. */
	if (!verdict_is_significant(setup->total->verdict) && part > 0)
		pace = MAX((total[!lower] - own[!lower] + part) /
				   (total[lower] - own[lower] + part),
			   1);
	return low * pace * exp(LONE_ROW_DRIFTS * setup->drift) + part;
}

/* It must be so without the erratic costs, or by more than those can explain. */
static bool is_beyond_odd_run(const struct test_setup *setup, const struct measure *row,
			      enum side lower)
{
	double low = row->mean[lower] + doubt_of(setup, row, lower), high = row->mean[!lower];
	double erratic = MIN(MAX(row->erratic[!lower] - row->erratic[lower], 0),
			     LONE_ERRATIC_DRIFTS * setup->drift * setup->total->mean[lower]);

	return high - row->erratic[!lower] >
		       lone_limit(setup, row, lower, low - row->erratic[lower]) ||
	       high - erratic > lone_limit(setup, row, lower, low);
}

static bool has_changed(const struct test_setup *setup, const struct measure *row,
			struct estimate estimate, double alpha, bool uses_rest)
{
	enum side lower = estimate.change > 0 ? OLD : NEW;

	estimate.change -= copysign(bias_of(setup, row, &estimate, lower), estimate.change);
	if (setup->has_lone_run && !is_beyond_odd_run(setup, row, lower))
		return false;
	return is_significant(&estimate, setup->drift, alpha) ||
	       (uses_rest && stands_out(setup, row, &estimate, alpha));
}

static void judge_row(const struct test_setup *setup, struct measure *row, double alpha)
{
	/* Between runs that were not interleaved, each function drifts in its own way. */
	bool uses_rest = row != setup->total && setup->experiment->is_interleaved &&
			 !setup->experiment->has_intervals;
	struct estimate estimate;
	double margin, low, high;

	row->verdict = VERDICT_UNSURE;
	row->runs_to_settle = 0;
	row->change = row->low = row->high = NAN;
	if (row->mean[OLD] + row->mean[NEW] <= 0)
		return;
	row->change = row->mean[OLD] > 0 ? row->mean[NEW] / row->mean[OLD] - 1 : INFINITY;
	if (setup->experiment->is_heap) {
		const double doubts[] = { doubt_of(setup, row, OLD), doubt_of(setup, row, NEW) };

		stats_judge_bytes(setup->experiment, row, doubts, alpha);
		return;
	}
	estimate = setup->experiment->has_intervals ? estimate_timed_change(setup, row) :
						      estimate_change(setup, row);
	margin = margin_95(&estimate, setup->drift * (setup->has_lone_run ? LONE_ROW_DRIFTS : 1));
	low = estimate.change - margin - bias_of(setup, row, &estimate, OLD);
	high = estimate.change + margin + bias_of(setup, row, &estimate, NEW);
	row->low = row->samples[NEW] ? expm1(low) : -1;
	row->high = row->samples[OLD] ? expm1(high) : INFINITY;
	alpha /= 1 + uses_rest;
	if (is_within_threshold(setup, low, high))
		row->verdict = VERDICT_SAME;
	else if ((low > 0 || high < 0) && has_changed(setup, row, estimate, alpha, uses_rest))
		row->verdict = direction_of(row);
	else
		row->runs_to_settle = runs_to_settle(setup, estimate, alpha);
}

static void judge_total(const struct test_setup *setup, struct measure *total)
{
	judge_row(setup, total, TOTAL_ALPHA);
	if (verdict_is_significant(total->verdict))
		total->verdict = verdict_is_worse(total->verdict) ? VERDICT_SLOWER : VERDICT_FASTER;
}

static void take_means(const struct experiment *experiment, struct measure *row)
{
	for (enum side side = OLD; side < SIDES; side++)
		row->mean[side] = mean_of(row->costs[side], experiment->runs[side]);
}

static bool judge_runs(const struct experiment *experiment, struct measure *total,
		       struct measure *rows, size_t count, size_t stride)
{
	double *scratch =
		calloc(experiment->runs[OLD] + experiment->runs[NEW] + 1, sizeof(*scratch));
	struct test_setup setup = {
		.experiment = experiment,
		.total = total,
		.drift = experiment->is_interleaved ? 0 : log1p(experiment->drift),
		.threshold = experiment->threshold,
	};
	double all = 0, growth, explained = 0;

	if (!scratch)
		return false;
	setup.has_lone_run =
		setup.drift > 0 && MIN(experiment->runs[OLD], experiment->runs[NEW]) == 1;
	setup.scratch[OLD] = scratch;
	setup.scratch[NEW] = scratch + experiment->runs[OLD];
	judge_total(&setup, total);
	for (size_t i = 0; i < count; i++)
		all += measure_at(rows, i, stride)->mean[OLD] +
		       measure_at(rows, i, stride)->mean[NEW];
	/* Bonferroni's rule with weights: a thousand tiny functions cannot drown a large one. */
	for (size_t i = 0; i < count; i++) {
		struct measure *row = measure_at(rows, i, stride);

		judge_row(&setup, row, ROWS_ALPHA * (row->mean[OLD] + row->mean[NEW]) / all);
		if (verdict_is_significant(row->verdict))
			explained += row->mean[NEW] - row->mean[OLD];
	}
	/* If rows that are sure make most of the total's change, that was no odd run. */
	growth = total->mean[NEW] - total->mean[OLD];
	if (setup.has_lone_run && total->verdict == VERDICT_UNSURE &&
	    explained * growth > growth * growth / 2) {
		setup.has_lone_run = false;
		judge_total(&setup, total);
	}
	free(scratch);
	return true;
}

bool stats_judge(const struct experiment *experiment, struct measure *total, struct measure *rows,
		 size_t count, size_t stride)
{
	take_means(experiment, total);
	for (size_t i = 0; i < count; i++)
		take_means(experiment, measure_at(rows, i, stride));
	return (experiment->spans[NEW] > 0 ? stats_judge_spans : judge_runs)(experiment, total,
									     rows, count, stride);
}
