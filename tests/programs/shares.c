/* Spends 60%, 30% and 10% of its CPU time in three functions: shares [MILLISECONDS] */
#include <stdlib.h>

#include "spin.h"

KEEP static void sixty(double ms)
{
	SPIN(0.6 * ms);
}

KEEP static void thirty(double ms)
{
	SPIN(0.3 * ms);
}

KEEP static void ten(double ms)
{
	SPIN(0.1 * ms);
}

int main(int argc, char **argv)
{
	double ms = argc > 1 ? strtod(argv[1], NULL) : 200;

	sixty(ms);
	thirty(ms);
	ten(ms);
	return 0;
}
