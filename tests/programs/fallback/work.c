/*
 * work SCENE [NUMBER...]: spends its time in ways that are hard to sample by stopping it.
 * -DSCALE=... makes most scenes so many times as long.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../spin.h"

#ifndef SCALE
#define SCALE 1
#endif

static double wall_ms(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

KEEP static void compute(double ms)
{
	SPIN(ms);
}

KEEP static void in_kernel(double ms)
{
	static char block[1 << 20];
	int zero = open("/dev/zero", O_RDONLY);

	REPEAT_FOR (ms)
		if (read(zero, block, sizeof(block)) != sizeof(block))
			exit(1);
}

KEEP static void descend(int depth)
{
	volatile char frame[4096];

	frame[0] = 0;
	if (depth)
		descend(depth - 1);
	else
		compute(30 * SCALE);
	frame[1] = frame[0];
}

KEEP static void nap(int ms)
{
	usleep(ms * 1000);
}

KEEP static void await(int ms)
{
	struct epoll_event event;
	int poller = epoll_create1(0);

	if (epoll_wait(poller, &event, 1, ms) != 0)
		exit(1);
	close(poller);
}

/* Prints how long it really was in each of the two. A tracer stops it at each signal. */
static void sleepy(int signals)
{
	double napped = 0, awaited = 0;

	for (int i = 0; i < 5 * SCALE; i++) {
		double start;

		for (int j = 0; j < signals; j++)
			(void)raise(SIGURG);
		compute(5);
		start = wall_ms();
		nap(15);
		napped += wall_ms() - start;
		start = wall_ms();
		await(5);
		awaited += wall_ms() - start;
	}
	printf("%f %f\n", napped, awaited);
}

static void *idle(void *unused)
{
	pause();
	return unused;
}

static void *outlive(void *unused)
{
	nap(30 * SCALE);
	compute(40 * SCALE);
	exit(unused != NULL);
}

static void crowd(int threads, int processes)
{
	pthread_attr_t small;
	pthread_t thread;
	int alive[2];

	if (pipe(alive) != 0)
		exit(1);
	for (int i = 0; i < processes; i++)
		if (!fork())
			_exit(close(alive[1]) || read(alive[0], &i, 1));
	pthread_attr_init(&small);
	pthread_attr_setstacksize(&small, 1 << 16);
	for (int i = 0; i < threads; i++)
		if (pthread_create(&thread, &small, idle, NULL) != 0)
			exit(1);
	pthread_create(&thread, NULL, outlive, NULL);
	pthread_exit(NULL);
}

/* Shorter than a period of sampling. */
KEEP static void *brief(void *unused)
{
	for (double end = thread_ms() + 0.5; thread_ms() < end;)
		for (int i = 0; i < 20000; i++)
			__asm__ volatile("" : "+r"(i));
	return unused;
}

static void short_tasks(bool are_threads)
{
	for (int i = 0; i < 120 * SCALE; i++) {
		pthread_t thread;

		if (are_threads && pthread_create(&thread, NULL, brief, NULL) == 0)
			pthread_join(thread, NULL);
		else if (fork())
			wait(NULL);
		else
			_exit(brief(NULL) != NULL);
	}
}

/* Two processes wake each other, so on one CPU either is mostly ready to return from write(). */
static void take_turns(void)
{
	int ends[2], end;
	char ball = 0;

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
		exit(1);
	end = ends[!fork()];
	for (int i = 0; i < 80 * SCALE; i++) {
		if ((i || end == ends[1]) && read(end, &ball, 1) != 1)
			exit(1);
		brief(NULL);
		if (write(end, &ball, 1) != 1)
			exit(1);
	}
	wait(NULL);
}

/* After one read that is disturbed and gets its data, prints how often 5,000 more stop it. */
static void read_in_time(void)
{
	struct timeval timeout = { .tv_sec = 600 };
	struct rusage before, after;
	char ball = 0;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0 ||
	    setsockopt(ends[0], SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof(timeout)) != 0)
		exit(1);
	if (!fork()) {
		nap(20);
		kill(getppid(), SIGWINCH);
		nap(20);
		_exit(write(ends[1], &ball, 1) != 1);
	}
	if (read(ends[0], &ball, 1) != 1)
		exit(1);
	getrusage(RUSAGE_SELF, &before);
	for (int i = 0; i < 5000; i++)
		if (write(ends[1], &ball, 1) != 1 || read(ends[0], &ball, 1) != 1)
			exit(1);
	getrusage(RUSAGE_SELF, &after);
	printf("%ld\n", after.ru_nvcsw - before.ru_nvcsw);
}

/* Each has the same path, inode and address, so /proc/PID/maps looks the same for both. */
static void play_copy(const char *path, const char *name)
{
	static char image[1 << 20];
	int from = open(path, O_RDONLY), to = open("copy.so", O_WRONLY | O_CREAT | O_TRUNC, 0700);
	ssize_t size = read(from, image, sizeof(image));
	void *library;

	if (size < 0 || write(to, image, size) != size)
		exit(1);
	library = dlopen("./copy.so", RTLD_NOW);
	((void (*)(double))dlsym(library, name))(30 * SCALE);
	dlclose(library);
}

int main(int argc, char **argv)
{
	const char *scene = argc > 1 ? argv[1] : "";

	if (strcmp(scene, "kernel") == 0) {
		in_kernel(60 * SCALE);
		compute(60 * SCALE);
	} else if (strcmp(scene, "deep") == 0) {
		descend(250);
	} else if (strcmp(scene, "sleepy") == 0) {
		sleepy(argc > 2 ? atoi(argv[2]) : 0);
	} else if (strcmp(scene, "long") == 0) {
		nap(2300);
	} else if (strcmp(scene, "crowd") == 0) {
		crowd(atoi(argv[2]), atoi(argv[3]));
	} else if (strcmp(scene, "threads") == 0 || strcmp(scene, "processes") == 0) {
		short_tasks(*scene == 't');
	} else if (strcmp(scene, "turns") == 0) {
		take_turns();
	} else if (strcmp(scene, "reads") == 0) {
		read_in_time();
	} else if (strcmp(scene, "ids") == 0) {
		printf("%d %d %s %s\n", geteuid(), getegid(), argv[argc - 1], getenv("WORD"));
		return 5;
	} else if (strcmp(scene, "rewrite") == 0) {
		play_copy("alpha.so", "alpha");
		play_copy("omega.so", "omega");
	}
	return 0;
}
