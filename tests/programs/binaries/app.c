/*
 * Spends its time in one function, which -DNAME names. -DSALT changes its code but not its size.
 * It serves as a plugin too. Usage: app [MILLISECONDS]
 */
#include <stdlib.h>

#include "../spin.h"

#ifndef NAME
#define NAME alpha
#endif
#ifndef SALT
#define SALT 1
#endif

static volatile int sink;

static inline __attribute__((always_inline)) void inlined(double ms)
{
	SPIN(ms);
}

KEEP static void NAME(double ms)
{
	sink = SALT;
	inlined(ms);
}

KEEP void enter(double ms)
{
	NAME(ms);
}

int main(int argc, char **argv)
{
	enter(argc > 1 ? strtod(argv[1], NULL) : 60);
	return 0;
}
