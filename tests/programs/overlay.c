/*
 * Spins in a function, for the tests of overlays: overlay [IDLE]. With IDLE it creates that file,
 * spins at SIGUSR1, removes the file and waits to be killed. -DNAME=... and -DSALT=... make others
 * that look much like it.
 */
#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/sdt.h>
#include <unistd.h>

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
	SPIN(20);
	return SALT;
}

int main(int argc, char **argv)
{
	sigset_t go;

	prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
	if (argc < 2)
		return !NAME();
	sigemptyset(&go);
	sigaddset(&go, SIGUSR1);
	sigprocmask(SIG_BLOCK, &go, NULL);
	creat(argv[1], 0600);
	sigwaitinfo(&go, NULL);
	return NAME() && unlink(argv[1]) == 0 && pause();
}
