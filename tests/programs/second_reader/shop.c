/* A little of everything that a trace can hold: threads, deep stacks, waits and markers. */
#include <errno.h>
#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tr/mark.h>
#include <unistd.h>

static volatile unsigned long sink;

static inline __attribute__((always_inline)) void folded_in(int turns)
{
	for (int i = 0; i < turns; i++)
		sink += i;
}

static __attribute__((noinline)) void descend(int depth)
{
	if (depth)
		descend(depth - 1);
	folded_in(20000);
}

static long cpu_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static __attribute__((noinline)) void order(int id)
{
	long until = cpu_ms() + 2;

	tr_span(shop, pay, "order %d", id);
	tr_mark_named("id,total,by", shop, order, "id %d total %.2f by %-6s|", id, id * -1.25,
		      id % 3 ? "ann" : "zo\xc3\xab");
	while (cpu_ms() < until)
		descend(id % 9);
	tr_counter(shop, stock, 1000000000000 - id);
}

static void *serve(void *pause_us)
{
	for (int id = 0; id < 30; id++) {
		order(id);
		usleep(*(int *)pause_us);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	static char lengthy[2000];
	const char *volatile nothing = NULL;
	int pause_us = argc > 1 ? atoi(argv[1]) : 1000;
	pthread_t other;

	memset(lengthy, 'x', sizeof(lengthy) - 1);
	tr_mark(shop, odd, "%s %s %g %Lg %hhd", nothing, lengthy, INFINITY, 0.375L, (char)-3);
	errno = ENOENT;
	tr_mark(shop, failed, "%m at %p, 100%%", (void *)&sink);
	lseek(-1, -77, SEEK_CUR);
	if (pthread_create(&other, NULL, serve, &pause_us))
		return 1;
	serve(&pause_us);
	return pthread_join(other, NULL);
}
