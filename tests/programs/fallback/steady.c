/*
 * steady [wait]: works for 0.4 s by getrusage, however coarse that is, and prints how long in
 * nanoseconds. With an argument, it first waits for input.
 */
#include <stdio.h>
#include <sys/resource.h>

#include "spin.h"

static long long spent_ns(void)
{
	struct rusage usage;

	getrusage(RUSAGE_SELF, &usage);
	return (usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) * 1000000000LL +
	       (usage.ru_utime.tv_usec + usage.ru_stime.tv_usec) * 1000LL;
}

KEEP static long long work(void)
{
	long long start = spent_ns(), spent;
	struct timespec now;

	while ((spent = spent_ns() - start) < 400000000)
		for (int i = 0; i < 50000; i++)
			clock_gettime(CLOCK_MONOTONIC, &now); /* in the vdso */
	return spent;
}

int main(int argc, char **argv)
{
	if (argc > 1 && argv[1])
		getchar();
	printf("%lld\n", work());
	return 0;
}
