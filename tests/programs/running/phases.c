/*
 * Programs whose latency is known, beside a watchdog, a ticker and idle workers, which hold up
 * nothing. "phases work MS" works alone, then in two threads, and then joins one that sleeps.
 * "phases relay MS" waits on a pipe for a process that waits for one that sleeps.
 */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline, no_icf))
/* Keeps a last call from becoming a jump. */
#define STAY() __asm__ volatile("")
#define NS_PER_MS 1000000L

static long ms;
static pthread_mutex_t pool_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t has_job = PTHREAD_COND_INITIALIZER;

static long cpu_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000 * NS_PER_MS + time.tv_nsec;
}

static inline __attribute__((always_inline)) void burn(void)
{
	for (long end = cpu_ns() + ms * NS_PER_MS; cpu_ns() < end;)
		for (volatile int i = 0; i < 200000; i++)
			continue;
}

NAMED static void serial(void)
{
	burn();
}

NAMED static void *parallel(void *unused)
{
	burn();
	return unused;
}

NAMED static void *nap(void *unused)
{
	usleep(ms * 1000);
	STAY();
	return unused;
}

NAMED static void *watchdog(void *unused)
{
	sleep(1000);
	return unused;
}

NAMED static void *ticker(void *unused)
{
	while (usleep(20000) == 0)
		continue;
	return unused;
}

NAMED static void *idle_worker(void *unused)
{
	pthread_mutex_lock(&pool_lock);
	while (pthread_cond_wait(&has_job, &pool_lock) == 0)
		continue;
	return unused;
}

static pthread_t start(void *(*function)(void *))
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, function, NULL) != 0)
		abort();
	return thread;
}

NAMED static void join(pthread_t thread)
{
	pthread_join(thread, NULL);
	STAY();
}

static void work(void)
{
	pthread_t first, second;

	start(watchdog);
	start(ticker);
	start(idle_worker);
	start(idle_worker);
	serial();
	first = start(parallel);
	second = start(parallel);
	join(first);
	join(second);
	join(start(nap));
}

NAMED static void reap(void)
{
	wait(NULL);
	STAY();
}

NAMED static int receive(int fd)
{
	char byte;

	return read(fd, &byte, 1) != 1;
}

static int relay(void)
{
	int ends[2];

	if (pipe(ends) != 0)
		abort();
	if (fork())
		return receive(ends[0]);
	if (!fork()) {
		nap(NULL);
		_exit(0);
	}
	reap();
	_exit(write(ends[1], "", 1) != 1);
}

int main(int argc, char **argv)
{
	if (argc != 3)
		return 2;
	ms = atol(argv[2]);
	if (strcmp(argv[1], "relay") == 0)
		return relay();
	work();
	return 0;
}
