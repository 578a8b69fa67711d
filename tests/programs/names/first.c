/* With second.c, a program that has each kind of function that is hard to name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "common.h"

volatile int sink;
int (*volatile pointer)(int);

static inline __attribute__((always_inline)) int inner(int n)
{
	for (int i = 0; i < n; i++)
		sink += i;
	return sink;
}

static inline __attribute__((always_inline)) int middle(int n)
{
	if (sink > 3)
		sink = inner(n);
	return inner(n + sink);
}

static __attribute__((noinline)) int twin(int n)
{
	return middle(n) + sink;
}

/* gcc moves the unlikely branch to checked.cold. */
__attribute__((noinline)) int checked(int n)
{
	if (n > 1000) {
		sink = n;
		abort();
	}
	return sink + n;
}

__attribute__((noinline, visibility("hidden"))) int hidden(int n)
{
	return sink - n;
}

int main(int argc, char **argv)
{
	pointer = shared;
	puts(argv[0]);
	return twin(argc) + second((int)strlen(argv[0])) + checked(argc) + hidden(argc);
}
