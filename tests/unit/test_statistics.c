/* The statistics of `tr diff`, held against tables and against seeded simulations. */
#include <math.h>

#include "reader/views/diff/stats.h"
#include "reader/views/diff/student.h"
#include "tests/unit/harness.h"
#include "tests/unit/random.h"

#define FUNCTIONS 300
#define MOST_RUNS 10
#define TRIALS 400
#define SAMPLES_A_RUN 3000.0

struct scenario {
	size_t runs[SIDES];
	bool is_interleaved;
	double common_noise, own_noise; /* of a whole run, and of each function in it */
	double drift;			/* between the sides, as a standard deviation */
	double new_rate;		/* of sampling, beside the old */
	double all_by, first_by;	/* true changes, of every function and of the heaviest */
};

struct trial {
	struct measure total, rows[FUNCTIONS];
	double costs[FUNCTIONS + 1][SIDES][MOST_RUNS];
};

static double uniform(uint64_t *state)
{
	return ((double)(random_next(state) >> 11) + 0.5) / 0x1p53;
}

static double normal(uint64_t *state)
{
	double radius = sqrt(-2 * log(uniform(state)));

	return radius * cos(2 * M_PI * uniform(state));
}

/* Its mean is 1. */
static double factor(uint64_t *state, double deviation)
{
	return exp(deviation * normal(state) - deviation * deviation / 2);
}

static uint64_t poisson(uint64_t *state, double mean)
{
	double product = uniform(state);
	uint64_t count = 0;

	if (mean > 50)
		return (uint64_t)round(fmax(mean + sqrt(mean) * normal(state), 0));
	for (; product > exp(-mean); count++)
		product *= uniform(state);
	return count;
}

/* The heaviest has a fifth of the time, and the rest fall off as real profiles do. */
static double share_of(size_t function)
{
	const double harmonic = 5.2827; /* 1/2 + 1/3 + ... + 1/300 */

	return function ? 0.8 / harmonic / (double)(function + 1) : 0.2;
}

static double true_change(const struct scenario *scenario, size_t function)
{
	return (1 + scenario->all_by) * (1 + (function ? 0 : scenario->first_by)) - 1;
}

static void simulate_run(const struct scenario *scenario, uint64_t *state, struct trial *trial,
			 enum side side, size_t run, double speed)
{
	double rate = side == NEW && scenario->new_rate > 0 ? scenario->new_rate : 1;

	speed *= factor(state, scenario->common_noise);
	for (size_t i = 0; i < FUNCTIONS; i++) {
		double cost =
			SAMPLES_A_RUN * share_of(i) * speed * factor(state, scenario->own_noise);
		uint64_t samples =
			poisson(state, rate * cost * (1 + side * true_change(scenario, i)));

		trial->rows[i].costs[side] = trial->costs[i][side];
		trial->rows[i].costs[side][run] = (double)samples / rate;
		trial->rows[i].samples[side] += samples;
		trial->total.costs[side][run] += (double)samples / rate;
		trial->total.samples[side] += samples;
	}
}

static const struct trial *simulate(const struct scenario *scenario, uint64_t *state)
{
	static struct trial trial;
	struct experiment experiment = { .runs = { scenario->runs[OLD], scenario->runs[NEW] },
					 .is_interleaved = scenario->is_interleaved,
					 .drift = 0.15,
					 .threshold = 0.05 };

	memset(&trial, 0, sizeof(trial));
	for (enum side side = OLD; side < SIDES; side++) {
		double speed = side == NEW ? factor(state, scenario->drift) : 1;

		trial.total.costs[side] = trial.costs[FUNCTIONS][side];
		for (size_t run = 0; run < scenario->runs[side]; run++)
			simulate_run(scenario, state, &trial, side, run, speed);
	}
	ck_assert(
		stats_judge(&experiment, &trial.total, trial.rows, FUNCTIONS, sizeof(*trial.rows)));
	return &trial;
}

static bool covers(const struct measure *measure, double truth)
{
	return measure->low <= truth && truth <= measure->high;
}

TEST(student_agrees_with_the_tables)
{
	ck_assert_double_eq_tol(student_95(1), 12.706, 0.001);
	ck_assert_double_eq_tol(student_95(2), 4.303, 0.001);
	ck_assert_double_eq_tol(student_95(8), 2.306, 0.001);
	ck_assert_double_eq_tol(student_95(120), 1.980, 0.001);
	ck_assert_double_eq_tol(student_95(900000), 1.960, 0.001);
	ck_assert_double_eq_tol(student_tails(5.041, 8), 0.001, 1e-6);
	ck_assert_double_eq_tol(student_tails(-0.727, 5), 0.5, 1e-3);
	ck_assert_double_eq_tol(student_tails(3.291, INFINITY), 0.001, 1e-5);
	ck_assert_double_eq(student_tails(0, 3), 1);
}

static const struct scenario identical[] = {
	{ .runs = { 5, 5 }, .is_interleaved = true, .common_noise = 0.08, .own_noise = 0.03 },
	{ .runs = { 5, 5 }, .is_interleaved = true, .common_noise = 0.02, .own_noise = 0.10 },
	{ .runs = { 2, 2 }, .is_interleaved = true, .common_noise = 0.10, .own_noise = 0.05 },
	{ .runs = { 10, 3 }, .is_interleaved = true, .common_noise = 0.10, .own_noise = 0.05 },
	{ .runs = { 5, 5 },
	  .is_interleaved = true,
	  .common_noise = 0.08,
	  .own_noise = 0.03,
	  .new_rate = 0.1 },
	{ .runs = { 5, 5 }, .common_noise = 0.08, .own_noise = 0.03, .drift = 0.06 },
	{ .runs = { 5, 1 }, .common_noise = 0.05, .own_noise = 0.03, .drift = 0.03 },
	{ .runs = { 1, 1 }, .common_noise = 0.03, .own_noise = 0.02, .new_rate = 4 },
	{ .runs = { 1, 1 }, .common_noise = 0.10, .own_noise = 0.15 },
	{ .runs = { 8, 1 }, .common_noise = 0.03, .own_noise = 0.05, .drift = 0.15 },
};

TEST_LOOP(identical_programs_seldom_raise_an_alarm, ARRAY_SIZE(identical))
{
	uint64_t state = _i;
	unsigned alarms = 0;

	for (unsigned round = 0; round < TRIALS; round++) {
		const struct trial *trial = simulate(&identical[_i], &state);
		bool any = verdict_is_significant(trial->total.verdict);

		for (size_t i = 0; i < FUNCTIONS; i++)
			any |= verdict_is_significant(trial->rows[i].verdict);
		alarms += any;
	}
	ck_assert_uint_le(alarms, TRIALS * 5 / 100);
}

static const struct scenario changed[] = {
	{ .runs = { 5, 5 },
	  .is_interleaved = true,
	  .common_noise = 0.02,
	  .own_noise = 0.10,
	  .first_by = 0.2 },
	{ .runs = { 10, 10 },
	  .is_interleaved = true,
	  .common_noise = 0.05,
	  .own_noise = 0.10,
	  .all_by = 1 },
	{ .runs = { 5, 5 },
	  .is_interleaved = true,
	  .common_noise = 0.02,
	  .own_noise = 0.10,
	  .new_rate = 0.25,
	  .all_by = -0.3 },
};

/* Also not much more often than stated, or they would be needlessly wide. */
TEST_LOOP(intervals_cover_the_truth_as_often_as_stated, ARRAY_SIZE(changed))
{
	const struct scenario *scenario = &changed[_i];
	double total_change = (1 + scenario->all_by) * (1 + 0.2 * scenario->first_by) - 1;
	unsigned rows = 0, heaviest = 0, totals = 0;
	uint64_t state = 100 + _i;

	for (unsigned round = 0; round < TRIALS; round++) {
		const struct trial *trial = simulate(scenario, &state);

		for (size_t i = 0; i < FUNCTIONS; i++)
			rows += !covers(&trial->rows[i], true_change(scenario, i)) &&
				!isnan(trial->rows[i].low);
		heaviest += !covers(&trial->rows[0], true_change(scenario, 0));
		totals += !covers(&trial->total, total_change);
	}
	ck_assert_uint_le(rows, FUNCTIONS * TRIALS * 5 / 100);
	/* 5% of 400 is 20, give or take 9 in nineteen cases of twenty. */
	ck_assert(heaviest >= 8 && heaviest <= 29);
	ck_assert(totals >= 8 && totals <= 29);
}

static unsigned count_found(const struct scenario *scenario, unsigned *others)
{
	uint64_t state = 200;
	unsigned found = 0;

	*others = 0;
	for (unsigned round = 0; round < TRIALS; round++) {
		const struct trial *trial = simulate(scenario, &state);
		bool any = false;

		found += trial->rows[0].verdict ==
			 (scenario->first_by > 0 ? VERDICT_SLOWER : VERDICT_FASTER);
		for (size_t i = 1; i < FUNCTIONS; i++)
			any |= verdict_is_significant(trial->rows[i].verdict);
		*others += any;
	}
	return found;
}

static const struct scenario findable[] = {
	{ .runs = { 5, 5 },
	  .is_interleaved = true,
	  .common_noise = 0.03,
	  .own_noise = 0.01,
	  .first_by = 0.2 },
	{ .runs = { 10, 10 },
	  .is_interleaved = true,
	  .common_noise = 0.08,
	  .own_noise = 0.03,
	  .first_by = 0.2 },
	{ .runs = { 5, 5 },
	  .is_interleaved = true,
	  .common_noise = 0.08,
	  .own_noise = 0.03,
	  .first_by = -0.6 },
	{ .runs = { 5, 5 }, .common_noise = 0.01, .own_noise = 0.01, .first_by = 0.3 },
	{ .runs = { 1, 1 }, .common_noise = 0.10, .own_noise = 0.10, .first_by = 2 },
};

TEST_LOOP(a_real_change_is_found_and_blamed_on_no_other, ARRAY_SIZE(findable))
{
	unsigned others, found = count_found(&findable[_i], &others);

	ck_assert_uint_ge(found, TRIALS * 9 / 10);
	ck_assert_uint_le(others, TRIALS * 5 / 100);
}

TEST(twice_as_slow_is_a_hundred_percent)
{
	uint64_t state = 300;
	const struct trial *trial = simulate(&(struct scenario){ .runs = { 5, 5 },
								 .is_interleaved = true,
								 .common_noise = 0.01,
								 .all_by = 1 },
					     &state);

	ck_assert_int_eq(trial->total.verdict, VERDICT_SLOWER);
	ck_assert_double_eq_tol(trial->total.change, 1, 0.05);
	ck_assert_int_eq(trial->rows[0].verdict, VERDICT_SLOWER);
}

TEST(same_needs_evidence_and_the_hint_leads_to_it)
{
	uint64_t state = 400;
	const struct trial *trial = simulate(&(struct scenario){ .runs = { 10, 10 },
								 .is_interleaved = true,
								 .common_noise = 0.005 },
					     &state);

	ck_assert_int_eq(trial->total.verdict, VERDICT_SAME);
	ck_assert_int_eq(trial->rows[FUNCTIONS - 1].verdict, VERDICT_UNSURE);
	trial = simulate(
		&(struct scenario){ .runs = { 3, 3 }, .is_interleaved = true, .common_noise = 0.1 },
		&state);
	ck_assert_int_eq(trial->total.verdict, VERDICT_UNSURE);
	ck_assert_uint_gt(trial->total.runs_to_settle, 3);
}

#define WAITERS 20

/* Waits come at random and their lengths vary widely, which is the worst that they usually do. */
static void simulate_waits(uint64_t *state, struct trial *trial, enum side side, size_t run,
			   double first_by)
{
	trial->total.costs[side] = trial->costs[FUNCTIONS][side];
	for (size_t i = 0; i < WAITERS; i++) {
		struct measure *measures[] = { &trial->rows[i], &trial->total };

		trial->rows[i].costs[side] = trial->costs[i][side];
		for (uint64_t left = poisson(state, 100 / (double)(i + 1)); left; left--) {
			double ns = 1e7 * factor(state, 1) * (i ? 1 : 1 + side * first_by);

			for (size_t k = 0; k < ARRAY_SIZE(measures); k++) {
				struct moments *weights =
					&measures[k]->weights[side][WEIGHT_BLOCKED];

				measures[k]->costs[side][run] += ns;
				measures[k]->samples[side]++;
				*weights =
					(struct moments){ .count = weights->count + 1,
							  .sum = weights->sum + ns,
							  .squares = weights->squares + ns * ns };
			}
		}
	}
}

/* In how many trials any of the first `rows` is found to have changed. */
static size_t count_wait_findings(size_t runs, double first_by, size_t rows)
{
	struct experiment experiment = { .runs = { runs, runs },
					 .is_interleaved = true,
					 .threshold = 0.05,
					 .has_intervals = true };
	static struct trial trial;
	uint64_t state = 7;
	size_t found = 0;

	for (size_t left = TRIALS; left; left--) {
		bool any = false;

		memset(&trial, 0, sizeof(trial));
		for (size_t run = 0; run < runs * SIDES; run++)
			simulate_waits(&state, &trial, run % SIDES, run / SIDES, first_by);
		ck_assert(stats_judge(&experiment, &trial.total, trial.rows, WAITERS,
				      sizeof(*trial.rows)));
		for (size_t i = 0; i < rows; i++)
			any |= verdict_is_significant(trial.rows[i].verdict);
		found += any;
	}
	return found;
}

TEST(waits_of_random_lengths_seldom_raise_an_alarm)
{
	ck_assert_uint_le(count_wait_findings(1, 0, WAITERS), TRIALS / 20);
	ck_assert_uint_le(count_wait_findings(5, 0, WAITERS), TRIALS / 20);
}

TEST(waits_that_have_grown_are_found)
{
	ck_assert_uint_ge(count_wait_findings(1, 3, 1), TRIALS * 8 / 10);
	ck_assert_uint_ge(count_wait_findings(5, 1, 1), TRIALS * 8 / 10);
}
