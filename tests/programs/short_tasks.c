/*
 * short_tasks COUNT MICROSECONDS [unwaited]: runs so many processes in turn, each for so long.
 * Those that nobody waits for are in no process's account of CPU time.
 */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

KEEP static void task(double ms)
{
	while (thread_ms() < ms)
		for (int i = 0; i < 20000; i++)
			__asm__ volatile("" : "+r"(i));
}

int main(int argc, char **argv)
{
	if (argc > 3)
		signal(SIGCHLD, SIG_IGN);
	for (int left = atoi(argv[1]); left > 0; left--) {
		if (fork() == 0) {
			task(atof(argv[2]) / 1000);
			_exit(0);
		}
		wait(NULL);
	}
	return 0;
}
