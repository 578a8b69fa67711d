/*
 * Spins in a function, for the tests of overlays: overlay [READY]. With READY it creates that file,
 * and goes on until it is killed. -DNAME=... and -DSALT=... make others that look much like it.
 */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/sdt.h>

#include "spin.h"

#ifndef NAME
#define NAME work
#endif
#ifndef SALT
#define SALT 1
#endif

KEEP static int NAME(void)
{
	STAP_PROBE(overlay, round);
	SPIN(100);
	return SALT;
}

int main(int argc, char **argv)
{
	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	if (argc > 1)
		creat(argv[1], 0600);
	while (NAME() && argc > 1)
		continue;
	return 0;
}
