#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#define MOST_THREADS 32

struct work {
	void (*job)(void *context, size_t index);
	void *context;
	size_t count;
	atomic_size_t next;
};

static void *take_jobs(void *argument)
{
	struct work *work = argument;

	for (size_t i; (i = atomic_fetch_add(&work->next, 1)) < work->count;)
		work->job(work->context, i);
	return NULL;
}

size_t parallel_width(void)
{
	cpu_set_t cpus;

	return sched_getaffinity(0, sizeof(cpus), &cpus) == 0 ?
		       MIN(CPU_COUNT(&cpus), MOST_THREADS) :
		       MOST_THREADS;
}

void parallel_for(size_t count, void (*job)(void *context, size_t index), void *context)
{
	struct work work = { .job = job, .context = context, .count = count };
	pthread_t threads[MOST_THREADS];
	size_t wanted = MIN(count, parallel_width()), started = 0;

	/* This thread works too, so a thread that cannot be started costs only time. */
	while (started + 1 < wanted && !pthread_create(&threads[started], NULL, take_jobs, &work))
		started++;
	take_jobs(&work);
	while (started)
		pthread_join(threads[--started], NULL);
}
