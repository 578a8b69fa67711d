/* spawn COMMAND...: starts it with posix_spawn(), as make does, and waits for it. */
#define _GNU_SOURCE
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv)
{
	int status = 1;
	pid_t child;

	if (argc > 1 && posix_spawn(&child, argv[1], NULL, NULL, argv + 1, environ) == 0)
		waitpid(child, &status, 0);
	return status != 0;
}
