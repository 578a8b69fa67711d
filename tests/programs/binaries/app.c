/*
 * Spends its time in one function, which -DNAME names. -DSALT changes its code but not its size.
 * It serves as a plugin too. Usage: app [MILLISECONDS]
 * With UNTIL_TOLD in its environment it then goes on, until it can take a byte from its input.
 */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "../capture.h"

#ifndef NAME
#define NAME alpha
#endif
#ifndef SALT
#define SALT 1
#endif

static volatile int sink;

static inline __attribute__((always_inline)) void inlined(double ms)
{
	do {
		WORK(ms);
	} while (getenv("UNTIL_TOLD") && !poll(&(struct pollfd){ .events = POLLIN }, 1, 0));
	if (getenv("UNTIL_TOLD"))
		(void)!read(STDIN_FILENO, &(char){ 0 }, 1);
}

KEEP static void NAME(double ms)
{
	sink = SALT;
	inlined(ms);
}

KEEP void enter(double ms)
{
	NAME(ms);
}

int main(int argc, char **argv)
{
	enter(argc > 1 ? strtod(argv[1], NULL) : 60);
	return 0;
}
