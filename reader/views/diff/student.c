#include "reader/views/diff/student.h"

#include <math.h>

#define NORMAL_95 1.959963984540054
#define AS_GOOD_AS_NORMAL 1e6
#define PRECISION 1e-10
#define MOST_STEPS 500

/* The regularized incomplete beta function by its continued fraction, for an `x` below the mean. */
static double beta_below_mean(double x, double a, double b)
{
	int sign;
	double log_beta = lgamma_r(a, &sign) + lgamma_r(b, &sign) - lgamma_r(a + b, &sign);
	double numerators = 1, denominators = 0, fraction = 1;

	/* Lentz's method: each step multiplies by the ratio of two convergents. */
	for (int step = 1; step < MOST_STEPS; step++) {
		double m = floor(step / 2.0), twice = a + 2 * m;
		double term = step % 2 ? -(a + m) * (a + b + m) * x / (twice * (twice + 1)) :
					 m * (b - m) * x / ((twice - 1) * twice);

		denominators = 1 / (1 + term * denominators);
		numerators = 1 + term / numerators;
		fraction *= numerators * denominators;
		if (fabs(numerators * denominators - 1) < PRECISION)
			break;
	}
	return exp(a * log(x) + b * log1p(-x) - log_beta) / (a * fraction);
}

double student_tails(double t, double freedom)
{
	double x = freedom / (freedom + t * t), a = freedom / 2, b = 0.5;

	if (freedom >= AS_GOOD_AS_NORMAL)
		return erfc(fabs(t) / M_SQRT2);
	if (x <= 0 || x >= 1)
		return x >= 1;
	return x < (a + 1) / (a + b + 2) ? beta_below_mean(x, a, b) :
					   1 - beta_below_mean(1 - x, b, a);
}

/* The secant method, on logarithms, where the tails are nearly a straight line. */
double student_95(double freedom)
{
	double before = log(NORMAL_95), now = before + 1 / freedom, miss_before;

	if (freedom >= AS_GOOD_AS_NORMAL)
		return NORMAL_95;
	miss_before = log(student_tails(exp(before), freedom) / 0.05);
	for (int step = 0; step < MOST_STEPS && fabs(now - before) > 1e-6; step++) {
		double miss = log(student_tails(exp(now), freedom) / 0.05);
		double next = now - miss * (now - before) / (miss - miss_before);

		before = now;
		miss_before = miss;
		now = next;
	}
	return exp(now);
}
