/*
 * PROGRAM MODE MS: runs the function of that name, which prints what it observes, and now and then
 * works for so long. Link it with -rdynamic.
 */
#pragma once

#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

#define KIB 1024L
#define MIB (KIB * KIB)

#define SHOW(value) (errno = 0, show(#value, (long)(value)))

static char **arguments;
static int work_ms;

static inline void show(const char *what, long value)
{
	printf("%s = %ld, errno %d\n", what, value, errno);
}

static KEEP void *work(void *result)
{
	SPIN(work_ms);
	return result;
}

static inline pthread_t start(void *(*run)(void *), void *argument)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, run, argument) != 0)
		abort();
	return thread;
}

static inline long join(pthread_t thread)
{
	void *result;

	pthread_join(thread, &result);
	return (long)result;
}

static inline void *sleep_on(void *unused)
{
	while (pause())
		puts("woken");
	return unused;
}

static inline int await(pid_t child)
{
	int status = -1;

	waitpid(child, &status, 0);
	return status;
}

static inline void become(const char *mode)
{
	execl(arguments[0], arguments[0], mode, arguments[2], NULL);
	_exit(99);
}

static inline void set_limit(int resource, rlim_t limit)
{
	SHOW(setrlimit(resource, &(struct rlimit){ .rlim_cur = limit, .rlim_max = limit }));
}

/* NOLINTNEXTLINE(misc-definitions-in-headers) */
int main(int argc, char **argv)
{
	int first_errno = errno;
	void (*mode)(void) = argc > 2 ? dlsym(RTLD_DEFAULT, argv[1]) : NULL;

	if (!mode)
		return 99;
	arguments = argv;
	work_ms = atoi(argv[2]);
	setvbuf(stdout, NULL, _IOLBF, 0);
	printf("%s, errno %d\n", argv[1], first_errno);
	mode();
	return 0;
}
