/*
 * stolen KIB: reads the clock for a second under so much stack, and prints the percentage of that
 * time which went in gaps. Gaps as long as a time slice are other programs' work, and are left out.
 */
#include <alloca.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define SHORTEST_GAP_NS 1000
#define LONGEST_GAP_NS 500000

static long long now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000000LL + now.tv_nsec;
}

int main(int argc, char **argv)
{
	size_t size = 1 + 1024 * (argc > 1 ? strtoul(argv[1], NULL, 10) : 0);
	volatile char *stack = memset(alloca(size), 0, size);
	long long stolen = 0, all = 0;

	for (long long last = now_ns(), gap; all < 1000000000; last += gap) {
		gap = now_ns() - last;
		all += gap < LONGEST_GAP_NS ? gap : 0;
		stolen += gap > SHORTEST_GAP_NS && gap < LONGEST_GAP_NS ? gap : 0;
	}
	printf("%f\n", 100.0 * (double)stolen / (double)all);
	return stack[0];
}
