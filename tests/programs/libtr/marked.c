/* Samples with an inlined frame, and a hit of each kind with arguments of each type. */
#include <tr/mark.h>

#include "../spin.h"

static inline __attribute__((always_inline)) void inner(void)
{
	SPIN(60);
}

KEEP static void outer(const char *nothing)
{
	tr_span(app, work);
	inner();
	tr_mark(app, all, "%d %llu %hhd %.1f %s|%s|%s", -3, ~0ULL, (char)-1, 1.5, "one", "",
		nothing);
	tr_counter(app, level, 7);
}

int main(int argc, char **argv)
{
	outer(argv[argc]);
	return 0;
}
