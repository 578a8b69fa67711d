/*
 * many_libraries COUNT [wait]: loads lib/0.so, lib/1.so ..., and spins at the end of a chain of
 * calls through all of them. With "wait" it first waits for the end of its input.
 * With -DLIBRARY it is one of those.
 */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "capture.h"

struct link {
	void (*call)(const struct link *next);
};

#ifdef LIBRARY
/* The test writes each copy's number over the digits. */
KEEP void link_00000(const struct link *next)
{
	next->call(next + 1);
}

void (*const entry)(const struct link *) = link_00000;
#else
KEEP static void at_the_end(const struct link *next)
{
	(void)next;
	WORK(30);
}

int main(int argc, char **argv)
{
	int count = atoi(argv[1]);
	struct link chain[count + 1];
	char path[32];

	for (int i = 0; i < count; i++) {
		snprintf(path, sizeof(path), "lib/%d.so", i);
		chain[i] = *(struct link *)dlsym(dlopen(path, RTLD_NOW), "entry");
	}
	chain[count].call = at_the_end;
	if (argc > 2 && (puts("loaded") < 0 || fflush(stdout) || getchar() != EOF))
		return 1;
	chain->call(chain + 1);
	return 0;
}
#endif
