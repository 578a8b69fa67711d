/* Threads and processes that wait for each other in known ways: wakers MODE COUNT [WORK]. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noinline))
/* Keeps a last call from becoming a jump. */
#define STAY() __asm__ volatile("")
#define QUEUED 4

static long count, work;
static long slowness = 4;
static unsigned rarity = 3;
static int there[2], back[2];
pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_long round_held, lookups;

static void check(int is_done)
{
	if (!is_done)
		abort();
}

static long now_ns(clockid_t clock)
{
	struct timespec time;

	clock_gettime(clock, &time);
	return time.tv_sec * 1000000000L + time.tv_nsec;
}

NAMED static void burn(long ns)
{
	for (long end = now_ns(CLOCK_THREAD_CPUTIME_ID) + ns;
	     now_ns(CLOCK_THREAD_CPUTIME_ID) < end;)
		for (volatile int i = 0; i < 20000; i++)
			continue;
}

NAMED static void spin(long turns)
{
	for (volatile long i = 0; i < turns; i++)
		continue;
}

/* As functions, these would be what a wait is put down to. */
#define PUT(fd) check(write(fd, "", 1) == 1)
#define GET(fd) check(read(fd, &(char){ 0 }, 1) == 1)

NAMED static void snapshot(long round)
{
	pthread_mutex_lock(&cache_lock);
	round_held = round;
	burn(40000000);
	pthread_mutex_unlock(&cache_lock);
	STAY();
}

NAMED static void lookup(void)
{
	pthread_mutex_lock(&cache_lock);
	pthread_mutex_unlock(&cache_lock);
	lookups++;
}

static void *look_up_each_round(void *unused)
{
	for (long round = 1; round <= count; round++) {
		while (round_held < round)
			usleep(200);
		lookup();
	}
	return unused;
}

/* Only the first in the queue is woken by the thread that they all waited for. */
static void convoy(void)
{
	pthread_t threads[QUEUED];

	for (int i = 0; i < QUEUED; i++)
		pthread_create(&threads[i], NULL, look_up_each_round, NULL);
	for (long round = 1; round <= count; round++) {
		snapshot(round);
		while (lookups < round * QUEUED)
			usleep(200);
	}
	for (int i = 0; i < QUEUED; i++)
		pthread_join(threads[i], NULL);
}

NAMED static void ponder(void)
{
	usleep(work * 1000);
	STAY();
}

NAMED static void produce(int fd)
{
	GET(back[0]);
	ponder();
	PUT(fd);
}

NAMED static void consume(int fd)
{
	PUT(back[1]);
	GET(fd);
}

NAMED static void reap(void)
{
	check(wait(NULL) > 0);
}

/* A child sleeps for WORK ms before each byte, and before it ends. */
static void hand_over(void)
{
	if (!fork()) {
		for (long i = 0; i < count; i++)
			produce(there[1]);
		usleep(100000);
		_exit(0);
	}
	close(there[1]);
	for (long i = 0; i < count; i++)
		consume(there[0]);
	reap();
}

static void connect_over_loopback(void)
{
	struct sockaddr_in address = { .sin_family = AF_INET,
				       .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	socklen_t size = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	there[0] = socket(AF_INET, SOCK_STREAM, 0);
	check(listener >= 0 && there[0] >= 0);
	check(!bind(listener, (struct sockaddr *)&address, size) && !listen(listener, 1) &&
	      !getsockname(listener, (struct sockaddr *)&address, &size) &&
	      !connect(there[0], (struct sockaddr *)&address, size));
	there[1] = accept(listener, NULL, NULL);
}

NAMED static void nap(void)
{
	usleep(5000);
	STAY();
}

static void *keep_busy(void *unused)
{
	while (!round_held)
		spin(1000);
	return unused;
}

/* On one CPU, each of its timers interrupts the other thread. */
static void nap_beside_work(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, keep_busy, NULL);
	for (long i = 0; i < count; i++)
		nap();
	round_held = 1;
	pthread_join(thread, NULL);
}

NAMED static void answer_quickly(void)
{
	GET(there[0]);
	spin(work);
	PUT(back[1]);
}

NAMED static void answer_slowly(void)
{
	GET(there[0]);
	spin(slowness * work);
	PUT(back[1]);
	STAY();
}

/* They are in no order that a sampler could follow, and one in 2^rarity is slow. */
static int is_slow(unsigned *state)
{
	*state = *state * 1103515245 + 12345;
	return *state >> (32 - rarity) == 0;
}

static void *answer(void *unused)
{
	unsigned state = 1;

	for (long i = 0; i < count; i++)
		is_slow(&state) ? answer_slowly() : answer_quickly();
	return unused;
}

NAMED static void ask_little(void)
{
	spin(work);
	PUT(there[1]);
	GET(back[0]);
}

NAMED static void ask_much(void)
{
	spin(work);
	PUT(there[1]);
	GET(back[0]);
	STAY();
}

/* Prints its CPU time in ns, its switches, and how long it took to ask little and much. */
static void ping_pong(void)
{
	unsigned state = 1;
	long took[2] = { 0 };
	struct rusage usage;
	pthread_t thread;

	pthread_create(&thread, NULL, answer, NULL);
	for (long i = 0; i < count; i++) {
		long start = now_ns(CLOCK_MONOTONIC);
		int slow = is_slow(&state);

		slow ? ask_much() : ask_little();
		took[slow] += now_ns(CLOCK_MONOTONIC) - start;
		if (i == count / 2)
			nap();
	}
	pthread_join(thread, NULL);
	getrusage(RUSAGE_SELF, &usage);
	printf("%ld %ld %ld %ld\n", now_ns(CLOCK_PROCESS_CPUTIME_ID),
	       usage.ru_nvcsw + usage.ru_nivcsw, took[0], took[1]);
}

NAMED static void answer_late(void)
{
	GET(there[0]);
	usleep(400000);
	PUT(back[1]);
}

static void *answer_late_at_last(void *unused)
{
	for (long i = 0; i < count; i++)
		answer_quickly();
	answer_late();
	return unused;
}

/* The last of many waits at one place is long, and the recorder cannot look at it. */
static void stall(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, answer_late_at_last, NULL);
	for (long i = 0; i <= count; i++) {
		if (i == count)
			kill(getppid(), SIGSTOP);
		ask_little();
	}
	kill(getppid(), SIGCONT);
	pthread_join(thread, NULL);
}

NAMED static void sleep_with_lock(void)
{
	pthread_mutex_lock(&cache_lock);
	PUT(there[1]);
	usleep(work);
	pthread_mutex_unlock(&cache_lock);
	STAY();
}

NAMED static void sleep_without_lock(void)
{
	usleep(work);
	STAY();
}

static void *look_up_at_once(void *unused)
{
	for (long round = 1; round <= count; round++) {
		GET(there[0]);
		lookup();
	}
	return unused;
}

/* The holder sleeps for WORK us, and then as long again without the lock. */
static void doze(void)
{
	pthread_t thread;

	pthread_create(&thread, NULL, look_up_at_once, NULL);
	for (long round = 1; round <= count; round++) {
		sleep_with_lock();
		sleep_without_lock();
	}
	pthread_join(thread, NULL);
}

static void *nap_twice(void *unused)
{
	for (int i = 0; i < 2; i++)
		usleep(work);
	return unused;
}

static void come_and_go(void)
{
	pthread_t threads[QUEUED];

	for (long round = 0; round < count; round++) {
		for (int i = 0; i < QUEUED; i++)
			pthread_create(&threads[i], NULL, nap_twice, NULL);
		for (int i = 0; i < QUEUED; i++)
			pthread_join(threads[i], NULL);
	}
}

NAMED static void spawn(void)
{
	/* NOLINTBEGIN(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	if (!vfork()) {
		usleep(500000);
		_exit(0);
	}
	/* NOLINTEND(clang-analyzer-security.insecureAPI.vfork,clang-analyzer-unix.Vfork) */
	STAY();
}

NAMED static void descend(long depth)
{
	volatile char page[4096] = { 0 };

	depth ? descend(depth - 1) : burn(500000000);
	page[0]++;
}

int main(int argc, char **argv)
{
	check(argc > 2 && !pipe(there) && !pipe(back));
	count = strtol(argv[2], NULL, 10);
	work = argc > 3 ? strtol(argv[3], NULL, 10) : 0;
	if (!strcmp(argv[1], "rare")) {
		slowness = 128;
		rarity = 8;
	}
	if (!strcmp(argv[1], "tcp"))
		connect_over_loopback();
	if (!strcmp(argv[1], "convoy"))
		convoy();
	else if (!strcmp(argv[1], "nap"))
		nap_beside_work();
	else if (!strcmp(argv[1], "ping-pong") || !strcmp(argv[1], "rare"))
		ping_pong();
	else if (!strcmp(argv[1], "stall"))
		stall();
	else if (!strcmp(argv[1], "doze"))
		doze();
	else if (!strcmp(argv[1], "come-and-go"))
		come_and_go();
	else if (!strcmp(argv[1], "vfork"))
		spawn();
	else if (!strcmp(argv[1], "deep"))
		descend(count);
	else
		hand_over();
	return 0;
}
