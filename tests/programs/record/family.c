/* Spins for as long in itself, a named thread, a forked child, and after an exec from a thread. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../spin.h"

#ifndef MS
#define MS 100
#endif

KEEP static void in_main(void)
{
	SPIN(MS);
}

KEEP static void in_thread(void)
{
	SPIN(MS);
}

KEEP static void *be_worker(void *unused)
{
	pthread_setname_np(pthread_self(), "worker");
	in_thread();
	return unused;
}

KEEP static void in_child(void)
{
	SPIN(MS);
}

static void *replace(void *argv)
{
	execv(*(char **)argv, argv);
	_exit(1);
}

int main(int argc, char **argv)
{
	pthread_t thread;

	if (fork() == 0) {
		in_child();
		return 0;
	}
	pthread_create(&thread, NULL, be_worker, NULL);
	in_main();
	pthread_join(thread, NULL);
	wait(NULL);
	if (argc > 1 && pthread_create(&thread, NULL, replace, argv + 1) == 0)
		pthread_join(thread, NULL);
	return 0;
}
