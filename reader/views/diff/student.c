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

/* Fisher's series in 1/freedom comes close, and from below, where Newton's method is safe. */
double student_95(double freedom)
{
	const double z = NORMAL_95, n = freedom;
	double t = z + (2.3722712 + (2.8224986 + (2.5558497 + 1.5895341 / n) / n) / n) / n;
	double peak, step;
	int sign;

	if (freedom >= AS_GOOD_AS_NORMAL)
		return z;
	peak = exp(lgamma_r((n + 1) / 2, &sign) - lgamma_r(n / 2, &sign)) / sqrt(n * M_PI);
	do {
		step = (student_tails(t, n) - 0.05) / (2 * peak * pow(1 + t * t / n, -(n + 1) / 2));
		t += step;
	} while (step > 1e-4 * t);
	return t;
}

/* Newton's method on the logarithm of the chance, which is concave, from above. */
double normal_beyond(double chance)
{
	double z = sqrt(-2 * log(chance)), step;

	do {
		double tails = student_tails(z, INFINITY);

		step = log(chance / tails) * tails / (sqrt(M_2_PI) * exp(-z * z / 2));
		z -= step;
	} while (step > 1e-4);
	return z;
}
