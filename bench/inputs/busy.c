/* Computes for some seconds, then prints the monotonic time in nanoseconds and ends at once. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static long long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv)
{
	long long end = now_ns() + (argc > 1 ? strtoll(argv[1], NULL, 10) : 1) * 1000000000;

	while (now_ns() < end)
		free(calloc(1, 100000));
	printf("%lld\n", now_ns());
	return 0;
}
