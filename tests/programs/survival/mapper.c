/*
 * Runs code from files that no loader would take. It does as its arguments say, in order.
 *
 *	at=OFFSET	where in each file burn() is
 *	map=FILE	maps the whole file
 *	run		calls burn() in the last file, for some milliseconds
 *	run-briefly	does so for fewer
 *	sh=COMMAND	runs a command
 *	stop, go	holds the recorder back, which is its parent, and lets it go on
 *
 * With -DLIBRARY it is the library that has burn().
 */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../spin.h"

#ifdef LIBRARY

void burn(void)
{
	for (int i = 0; i < 500000; i++)
		__asm__ volatile("" : "+r"(i));
}

#else

static char *map(const char *path)
{
	int fd = open(path, O_RDONLY);
	char *at = mmap(NULL, 16 * getpagesize(), PROT_READ | PROT_EXEC, MAP_PRIVATE, fd, 0);

	if (at == MAP_FAILED)
		exit(1);
	close(fd);
	return at;
}

KEEP static void run(void (*burn)(void), double ms)
{
	REPEAT_FOR (ms)
		burn();
}

int main(int argc, char **argv)
{
	char *file = NULL;
	long offset = 0;

	for (int i = 1; i < argc; i++) {
		const char *value = strchr(argv[i], '=');

		if (!strncmp(argv[i], "at=", 3))
			offset = strtol(value + 1, NULL, 0);
		else if (!strncmp(argv[i], "map=", 4))
			file = map(value + 1);
		else if (file && !strncmp(argv[i], "run", 3))
			run((void (*)(void))(file + offset), argv[i][3] ? 2 : 8);
		else if (value ? system(value + 1) : /* NOLINT(cert-env33-c) */
				 kill(getppid(), strcmp(argv[i], "stop") ? SIGCONT : SIGSTOP))
			return 1;
	}
	return 0;
}

#endif
