/* A program whose builds differ by macros. Written traces point into it, and it is never run. */
#include "spin.h"

static volatile int sink;

#ifdef REORDERED
KEEP void padding(void);
KEEP void padding(void)
{
	sink *= 3;
}
#endif

KEEP static void shared(void)
{
	sink += 1;
}

KEEP static void parse(void)
{
	sink += 2; /* parsing */
	shared();
}

KEEP static void render(void)
{
	sink += 3;
	shared();
}

#ifdef EXTRA
KEEP static void EXTRA(void)
{
	sink += 4;
}
#endif

#ifdef HELPER
HELPER static void helper(void)
{
	sink += 5; /* helping */
}

KEEP static void host(void)
{
	sink += 6; /* hosting */
	helper();
}
#endif

int main(void)
{
	parse();
	render();
#ifdef EXTRA
	EXTRA();
#endif
#ifdef HELPER
	host();
#endif
	return 0;
}
