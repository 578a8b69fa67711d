/* A program whose builds differ by macros. Each cost is in milliseconds of CPU time. */
#include <stdlib.h>

#include "spin.h"

#ifndef PARSE
#define PARSE 100
#endif
#ifndef RENDER
#define RENDER 100
#endif
#ifndef EXTRA_MS
#define EXTRA_MS 100
#endif
#ifndef SHARED_BY_RENDER
#define SHARED_BY_RENDER 0
#endif

#ifdef REORDERED
KEEP void padding(void);
KEEP void padding(void)
{
	SPIN(0);
}
#endif

KEEP static void shared(double ms)
{
	SPIN(ms);
}

KEEP static void parse(void)
{
	SPIN(PARSE);
	shared(40);
}

KEEP static void render(void)
{
	SPIN(RENDER);
	shared(SHARED_BY_RENDER);
}

#ifdef EXTRA
KEEP static void EXTRA(void)
{
	SPIN(EXTRA_MS);
}
#endif

#ifdef HELPER
HELPER static void helper(void)
{
	SPIN(200);
}

KEEP static void host(void)
{
	SPIN(20);
	helper();
}
#endif

int main(int argc, char **argv)
{
	parse();
	render();
#ifdef EXTRA
	EXTRA();
#endif
#ifdef HELPER
	host();
#endif
	return argc > 1 ? (int)strtol(argv[1], NULL, 10) : 0;
}
