/* portable MS [leak]: works in a thread and in a shell's child, however it is built. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "spin.h"

extern char **environ;

static KEEP void *work(void *ms)
{
	SPIN(atoi(ms));
	return NULL;
}

static void *leak(void *unused)
{
	return printf("%.0s", (char *)calloc(1, 1234)) ? NULL : unused; /* NOLINT(*.Malloc) */
}

int main(int argc, char **argv)
{
	pthread_t thread;

	for (char **entry = environ; *entry; entry++)
		puts(*entry);
	printf("%d\n", (int)geteuid());
	pthread_create(&thread, NULL, argc > 2 ? leak : work, argv[1]);
	pthread_join(thread, NULL);
	fflush(stdout);
	work(argv[1]);
	return system("env") == 12345; /* NOLINT(cert-env33-c) */
}
