/*
 * A service to attach to. It obeys lines on its standard input, and answers each when it is done:
 *
 *   threads N MS   starts N threads, each of which waits for "go", takes a page fault in touch()
 *                  and works for MS
 *   go             lets them, and waits for them
 *   churn          starts threads that for ever start others, which wait for "go" too
 *   work MS        works in the first thread
 *   touch N        takes N page faults in touch()
 *   child MS       works in a child
 *   load PATH MS   works in a library's plugin_work()
 *   chatter N      sleeps N times, as briefly as can be
 *   retire         ends the first thread, and goes on in another
 *   mark N         hits the marker service:request
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define MOST_THREADS 1024

static pthread_t threads[MOST_THREADS];
static long thread_count, each_ms;
static pthread_rwlock_t gate = PTHREAD_RWLOCK_INITIALIZER;
/* A thousand threads at once would starve the recorder. */
static sem_t turns;

KEEP void touch(volatile char *byte)
{
	*byte = 1;
}

static void touch_new_page(void)
{
	char *page = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	touch(page);
	munmap(page, 1);
}

KEEP void in_thread(long ms)
{
	SPIN(ms);
}

KEEP void in_main(long ms)
{
	SPIN(ms);
}

KEEP void in_child(long ms)
{
	SPIN(ms);
}

static void *run_thread(void *unused)
{
	pthread_rwlock_rdlock(&gate);
	pthread_rwlock_unlock(&gate);
	sem_wait(&turns);
	touch_new_page();
	in_thread(each_ms);
	sem_post(&turns);
	return unused;
}

static void start_thread(void)
{
	pthread_create(&threads[thread_count++], NULL, run_thread, NULL);
}

static void *churn(void *unused)
{
	while (thread_count < 400) {
		start_thread();
		usleep(500);
	}
	return unused;
}

static void *serve(void *is_heir);

static void obey(const char *line)
{
	static pthread_t churner;
	char path[256];
	long number;

	if (sscanf(line, "threads %ld %ld", &number, &each_ms) == 2) {
		pthread_rwlock_wrlock(&gate);
		while (thread_count < number)
			start_thread();
	} else if (strcmp(line, "churn\n") == 0) {
		pthread_create(&churner, NULL, churn, NULL);
	} else if (strcmp(line, "go\n") == 0) {
		if (churner)
			pthread_join(churner, NULL);
		pthread_rwlock_unlock(&gate);
		while (thread_count)
			pthread_join(threads[--thread_count], NULL);
	} else if (sscanf(line, "work %ld", &number) == 1) {
		in_main(number);
	} else if (sscanf(line, "touch %ld", &number) == 1) {
		while (number--)
			touch_new_page();
	} else if (sscanf(line, "child %ld", &number) == 1) {
		if (fork() == 0) {
			in_child(number);
			_exit(0);
		}
		wait(NULL);
	} else if (sscanf(line, "load %255s %ld", path, &number) == 2) {
		((void (*)(long))dlsym(dlopen(path, RTLD_NOW), "plugin_work"))(number);
	} else if (sscanf(line, "chatter %ld", &number) == 1) {
		while (number--)
			usleep(1);
	} else if (strcmp(line, "retire\n") == 0) {
		pthread_t heir;

		pthread_create(&heir, NULL, serve, &heir);
		pthread_exit(NULL);
	} else if (sscanf(line, "mark %ld", &number) == 1) {
		DTRACE_PROBE1(service, request, number);
	}
}

static void answer(void)
{
	puts("done");
	fflush(stdout);
}

static void *serve(void *is_heir)
{
	char line[512];

	if (is_heir)
		answer();
	while (fgets(line, sizeof(line), stdin)) {
		obey(line);
		answer();
	}
	return NULL;
}

int main(void)
{
	touch_new_page(); /* after this, its own code takes no fault */
	sem_init(&turns, 0, 3);
	serve(NULL);
	return 0;
}
