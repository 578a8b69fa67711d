/*
 * Writes events of two integers in a tight loop, and prints the nanoseconds of CPU time for each:
 * two_integers floor|mark|fill|lttng counting|random THREADS EVENTS
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <tr/mark.h>

#ifdef WITH_LTTNG
#define LTTNG_UST_TRACEPOINT_CREATE_PROBES
#define LTTNG_UST_TRACEPOINT_DEFINE
#include "two_integers_lttng.h"
#else
#define lttng_ust_tracepoint(provider, name, a, b) ((void)(a), (void)(b), abort())
#endif

#define MOST_THREADS 8
#define FLOOR_SLOTS 4096

TR_MARKER(bench, filled, "%d %d", "a,b");

static const char *way;
static int is_random, events;

static double cpu_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
	return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static uint64_t counter(void)
{
#if defined(__x86_64__) || defined(__i386__)
	return __builtin_ia32_rdtsc();
#else
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_nsec;
#endif
}

static inline void fill(int a, int b)
{
	struct tr_hit hit;

	if (tr_mark_reserve(tr_marker_get(bench, filled), &hit)) {
		tr_put_int32(&hit, a);
		tr_put_int32(&hit, b);
		tr_mark_commit(&hit);
	}
}

#define LOOP(statement)                                                                            \
	if (is_random) {                                                                           \
		for (int i = 0; i < count; i++) {                                                  \
			int a = (int)((state = state * 6364136223846793005 + 1) >> 32);            \
			int b = (int)((state = state * 6364136223846793005 + 1) >> 32);            \
			statement;                                                                 \
		}                                                                                  \
	} else {                                                                                   \
		for (int a = 0, b = 0; a < count; a++, b += 3)                                     \
			statement;                                                                 \
	}

static void *work(void *result)
{
	__attribute__((unused)) volatile uint64_t slots[FLOOR_SLOTS];
	uint64_t state = (uintptr_t)result;
	double start = cpu_ns();
	int count = events;

	if (strcmp(way, "floor") == 0) {
		LOOP(slots[(unsigned)a % FLOOR_SLOTS] = counter() + b)
	} else if (strcmp(way, "mark") == 0) {
		LOOP(tr_mark(bench, marked, "%d %d", a, b))
	} else if (strcmp(way, "fill") == 0) {
		LOOP(fill(a, b))
	} else {
		LOOP(lttng_ust_tracepoint(bench, two, a, b))
	}
	*(double *)result = (cpu_ns() - start) / count;
	return NULL;
}

int main(int argc, char **argv)
{
	pthread_t threads[MOST_THREADS];
	double results[MOST_THREADS], sum = 0;
	long count = argc == 5 ? strtol(argv[3], NULL, 10) : 0;

	if (count < 1 || count > MOST_THREADS)
		return 2;
	way = argv[1];
	is_random = strcmp(argv[2], "random") == 0;
	events = (int)(strtol(argv[4], NULL, 10) / count);
	for (long i = 0; i < count; i++)
		pthread_create(&threads[i], NULL, work, &results[i]);
	for (long i = 0; i < count; i++) {
		pthread_join(threads[i], NULL);
		sum += results[i];
	}
	printf("%.3f\n", sum / (double)count);
	return 0;
}
