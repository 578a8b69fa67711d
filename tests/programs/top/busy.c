/* Writes its pid to `pid`, and works until the file `stop` appears. It is noisy if given a word. */
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

KEEP static void work(void)
{
	SPIN(5);
}

int main(int argc, char **argv)
{
	FILE *pid = fopen("pid.new", "w");

	(void)argv;
	if (!pid || fprintf(pid, "%d", getpid()) < 0 || fclose(pid) || rename("pid.new", "pid"))
		return 1;
	alarm(120);
	for (int i = 0; argc > 1 && i < 20000; i++)
		printf("\033[2J\033]2;wrecked\a some noise %d\n", i);
	fflush(stdout);
	while (access("stop", F_OK)) {
		work();
		usleep(10000);
	}
	return 0;
}
