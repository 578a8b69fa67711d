#include "reader/views/diff/span_stats.h"

#include <math.h>

#include "reader/views/diff/student.h"

/* Each round may find a cause that a larger one hid. */
#define MOST_ROUNDS 8
/* Of a row's cost. */
#define NO_REST 0.001

/*
 * So far out that no long tail of the ordinary spans explains it: in their standard deviations for
 * one slow span, and in standard errors for the mean of those.
 */
#define FAR_OUT 8
#define MEAN_FAR_OUT 20
#define FEWEST_ORDINARY 10 /* that show what that deviation is */
/* Of the slow spans: this part must be so, and so many unless all are. */
#define FAR_OUT_PART 4
#define FEWEST_FAR_OUT 3

/* The means of the two sides, and how sure they are. */
struct span_means {
	double mean[SIDES];
	double variance[SIDES]; /* of a mean, by the differences between spans */
	double floor[SIDES];	/* and by the luck of sampling, which a few spans may hide */
	double usual_error;	/* of the mean of as many ordinary spans as there are slow ones */
	size_t far_out;		/* slow groups */
	bool is_in_all_slow;
};

struct span_test {
	const struct experiment *experiment;
	const struct measure *total;
	const struct measure *cpu_waits; /* the row that has them all, or NULL */
	double *rest[SIDES]; /* the total of each group, without that and the rows that are to blame
			      */
	double *scratch[SIDES];
	double all; /* the sum of the rows' means */
};

static struct span_means means_of(const struct span_test *test, const struct measure *row,
				  double *const costs[SIDES])
{
	const struct experiment *experiment = test->experiment;
	struct span_means means = { .is_in_all_slow = true };
	double deviation;

	for (enum side side = OLD; side < SIDES; side++) {
		double groups = (double)experiment->runs[side], spans = experiment->spans[side];

		for (size_t i = 0; i < experiment->runs[side]; i++)
			means.mean[side] += costs[side][i] / groups;
		for (size_t i = 0; groups > 1 && i < experiment->runs[side]; i++)
			means.variance[side] +=
				pow(costs[side][i] - means.mean[side], 2) / (groups - 1) / groups;
		means.floor[side] =
			experiment->is_heap ?
				row->blocks[side].variance :
				row->weights[side][WEIGHT_SAMPLED].squares / spans / spans;
	}
	deviation = sqrt(means.variance[OLD] * experiment->spans[OLD]);
	means.usual_error = deviation / sqrt(experiment->spans[NEW]);
	for (size_t i = 0; i < experiment->runs[NEW]; i++) {
		means.far_out += costs[NEW][i] > means.mean[OLD] + FAR_OUT * deviation;
		means.is_in_all_slow &= costs[NEW][i] > 0;
	}
	/* What is rare in ordinary spans may be missing from a few slow ones by chance. */
	means.variance[NEW] = MAX(means.variance[NEW], pow(means.usual_error, 2));
	return means;
}

/* One span alone is taken to vary as those of the other side do. */
static double freedom_of(const struct experiment *experiment, enum side side)
{
	return MAX((double)experiment->runs[experiment->runs[side] > 1 ? side : !side] - 1, 1);
}

static bool differ_by_welch(const struct experiment *experiment, const struct span_means *means,
			    double alpha)
{
	double sum = means->variance[OLD] + means->variance[NEW], spread = 0;

	for (enum side side = OLD; side < SIDES; side++)
		spread +=
			pow(means->variance[side], 2) / MAX((double)experiment->runs[side] - 1, 1);
	return spread <= 0 || student_tails(fabs(means->mean[NEW] - means->mean[OLD]) / sqrt(sum),
					    sum * sum / spread) < alpha;
}

/*
 * A few slow spans tell little of their mean, and less if they have several causes. Yet each may be
 * beyond all doubt.
 */
static bool differ(const struct experiment *experiment, const struct span_means *means,
		   double alpha)
{
	double gap = fabs(means->mean[NEW] - means->mean[OLD]);
	double floor = means->floor[OLD] + means->floor[NEW];
	size_t slow = experiment->runs[NEW];
	bool are_far_out = experiment->spans[OLD] >= FEWEST_ORDINARY &&
			   gap > MEAN_FAR_OUT * means->usual_error &&
			   means->far_out >= MIN(slow, MAX(slow / FAR_OUT_PART, FEWEST_FAR_OUT));

	return gap > 0 && (are_far_out || differ_by_welch(experiment, means, alpha)) &&
	       (floor <= 0 || student_tails(gap / sqrt(floor), INFINITY) < alpha);
}

/* The interval of the ratio is put together from those of the two means. */
static void find_interval(const struct experiment *experiment, const struct span_means *means,
			  struct measure *row)
{
	double margin[SIDES], up[SIDES], down[SIDES], ratio = row->mean[NEW] / row->mean[OLD];

	for (enum side side = OLD; side < SIDES; side++) {
		margin[side] =
			MAX(student_95(freedom_of(experiment, side)) * sqrt(means->variance[side]),
			    student_95(INFINITY) * sqrt(means->floor[side]));
		up[side] = log1p(margin[side] / row->mean[side]);
		down[side] = margin[side] < row->mean[side] ?
				     log1p(-margin[side] / row->mean[side]) :
				     -INFINITY;
	}
	/* What every slow span has cannot be nothing, so its error is one of the logarithm. */
	if (means->is_in_all_slow)
		down[NEW] = -margin[NEW] / row->mean[NEW];
	row->change = ratio - 1;
	if (row->mean[OLD] <= 0) {
		row->low = NAN;
		row->high = INFINITY;
	} else if (row->mean[NEW] <= 0) {
		row->low = -1;
		row->high = margin[NEW] / row->mean[OLD] - 1;
	} else {
		row->low = ratio * exp(-hypot(down[NEW], up[OLD])) - 1;
		row->high = ratio * exp(hypot(up[NEW], down[OLD])) - 1;
	}
}

/* By its own cost alone. What grew is in step with the others, until it proves not to be. */
static void judge_alone(const struct span_test *test, struct measure *row, double alpha)
{
	const struct experiment *experiment = test->experiment;
	struct span_means means = means_of(test, row, row->costs);

	row->verdict = VERDICT_UNSURE;
	row->change = row->low = row->high = NAN;
	if (row->mean[OLD] + row->mean[NEW] <= 0)
		return;
	find_interval(experiment, &means, row);
	if (row->low >= -experiment->threshold && row->high <= experiment->threshold)
		row->verdict = VERDICT_SAME;
	else if (differ(experiment, &means, alpha))
		row->verdict = row->change > 0	  ? VERDICT_IN_STEP :
			       row->mean[NEW] > 0 ? VERDICT_FASTER :
						    VERDICT_GONE;
}

/* Whether it takes more than it would if it kept its ordinary proportion to the rest. */
static bool outgrows_rest(const struct span_test *test, const struct measure *row, double alpha)
{
	const struct experiment *experiment = test->experiment;
	double rest[SIDES] = {}, proportion, *const *excess = test->scratch;
	struct span_means means;

	for (enum side side = OLD; side < SIDES; side++) {
		for (size_t i = 0; i < experiment->runs[side]; i++) {
			double own = row == test->cpu_waits ? 0 : row->costs[side][i];

			excess[side][i] = MAX(test->rest[side][i] - own, 0);
			rest[side] += excess[side][i] / (double)experiment->runs[side];
		}
	}
	/* What calls all the others is only the total again. */
	if (experiment->rows_overlap && rest[OLD] < row->mean[OLD] * NO_REST &&
	    rest[NEW] < row->mean[NEW] * NO_REST)
		return false;
	/* A rest that has not grown explains nothing, and one that is next to none says nothing. */
	if (rest[NEW] <= rest[OLD] || rest[OLD] < row->mean[OLD] * experiment->threshold)
		return true;
	proportion = row->mean[OLD] > 0 ? row->mean[OLD] / rest[OLD] : 0;
	for (enum side side = OLD; side < SIDES; side++)
		for (size_t i = 0; i < experiment->runs[side]; i++)
			excess[side][i] = row->costs[side][i] - proportion * excess[side][i];
	means = means_of(test, row, excess);
	return means.mean[NEW] > experiment->threshold * proportion * rest[NEW] &&
	       differ(experiment, &means, alpha);
}

static double alpha_of(const struct span_test *test, const struct measure *row)
{
	return ROWS_ALPHA * (row->mean[OLD] + row->mean[NEW]) / test->all;
}

static bool is_all_cpu_waits(const struct measure *measure)
{
	return measure->weights[OLD][WEIGHT_READY].count +
		       measure->weights[NEW][WEIGHT_READY].count >=
	       (double)(measure->samples[OLD] + measure->samples[NEW]);
}

/* Waits for a CPU come by chance, so they are nothing for a function to keep in step with. */
static void find_rest(struct span_test *test, struct measure *rows, size_t count, size_t stride)
{
	const size_t *groups = test->experiment->runs;

	for (enum side side = OLD; side < SIDES; side++)
		memcpy(test->rest[side], test->total->costs[side], groups[side] * sizeof(double));
	for (size_t i = 0; i < count; i++) {
		const struct measure *row = measure_at(rows, i, stride);

		if (row->mean[NEW] > 0 && is_all_cpu_waits(row) && !is_all_cpu_waits(test->total))
			test->cpu_waits = row;
		else if (!verdict_is_worse(row->verdict))
			continue;
		for (enum side side = OLD; side < SIDES; side++)
			for (size_t group = 0; group < groups[side]; group++)
				test->rest[side][group] -= row->costs[side][group];
	}
}

/* True if it found any. */
static bool blame_rows(struct span_test *test, struct measure *rows, size_t count, size_t stride)
{
	bool any = false;

	find_rest(test, rows, count, stride);
	for (size_t i = 0; i < count; i++) {
		struct measure *row = measure_at(rows, i, stride);

		if (row->verdict != VERDICT_IN_STEP ||
		    !outgrows_rest(test, row, alpha_of(test, row)))
			continue;
		row->verdict = row->mean[OLD] > 0 ? VERDICT_SLOWER : VERDICT_NEW;
		any = true;
	}
	return any;
}

bool stats_judge_spans(const struct experiment *experiment, struct measure *total,
		       struct measure *rows, size_t count, size_t stride)
{
	size_t groups = experiment->runs[OLD] + experiment->runs[NEW];
	AUTO_FREE double *room = calloc(2 * groups, sizeof(*room));
	struct span_test test = { .experiment = experiment, .total = total };

	if (!room)
		return false;
	for (enum side side = OLD; side < SIDES; side++) {
		test.rest[side] = room + side * experiment->runs[OLD];
		test.scratch[side] = test.rest[side] + groups;
	}
	judge_alone(&test, total, TOTAL_ALPHA);
	if (total->verdict > VERDICT_SAME)
		total->verdict = total->change > 0 ? VERDICT_SLOWER : VERDICT_FASTER;
	for (size_t i = 0; i < count; i++)
		test.all += measure_at(rows, i, stride)->mean[OLD] +
			    measure_at(rows, i, stride)->mean[NEW];
	for (size_t i = 0; i < count; i++)
		judge_alone(&test, measure_at(rows, i, stride),
			    alpha_of(&test, measure_at(rows, i, stride)));
	/* Rows that hold each other's costs cannot be taken from the total together. */
	for (unsigned round = experiment->rows_overlap ? 1 : MOST_ROUNDS; round--;)
		if (!blame_rows(&test, rows, count, stride))
			break;
	return true;
}
