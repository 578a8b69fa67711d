/* Starts twenty threads that sleep, prints a line, and spins until it is killed. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

static void *rest(void *nothing)
{
	pause();
	return nothing;
}

KEEP static void busy(void)
{
	puts("ready");
	fflush(stdout);
	SPIN(1e6);
}

int main(void)
{
	pthread_t thread;

	for (int i = 0; i < 20; i++)
		pthread_create(&thread, NULL, rest, NULL);
	busy();
	return 0;
}
