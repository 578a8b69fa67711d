/* Does a little of what the tests in qemu probe: guest read|look|spin|mark|outlive|crowd THREADS */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/sdt.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"

KEEP static int read_zeros(void)
{
	int fd = open("/dev/zero", O_RDONLY);
	char bytes[123];

	for (int i = 0; i < 7; i++)
		if (read(fd, bytes, sizeof(bytes)) != sizeof(bytes))
			return 1;
	return 0;
}

KEEP static int look_up(void)
{
	return access("/merged/no such file", F_OK) == 0;
}

KEEP static void mark(const long *values, long index)
{
	STAP_PROBE1(guest, element, values[index]);
}

static void keep_to_one_cpu(void)
{
	cpu_set_t first = { 0 };

	CPU_SET(0, &first);
	sched_setaffinity(0, sizeof(first), &first);
}

static int gate[2];

static void *wait_at_gate(void *unused)
{
	return read(gate[0], &(char){ 0 }, 1) ? gate : unused;
}

/* They are all in pipe_read at once: each runs until it blocks, before the first goes on. */
static int crowd(int count)
{
	const size_t stack_size = 16384;
	char *stacks = aligned_alloc(stack_size, count * stack_size);
	pthread_t threads[count];
	pthread_attr_t attr;

	keep_to_one_cpu();
	pthread_attr_init(&attr);
	if (pipe(gate) || sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){ 1 }))
		exit(1);
	for (int i = 0; i < count; i++) {
		pthread_attr_setstack(&attr, stacks + i * stack_size, stack_size);
		if (pthread_create(&threads[i], &attr, wait_at_gate, NULL))
			exit(1);
		sched_yield();
	}
	close(gate[1]);
	for (int i = 0; i < count; i++)
		pthread_join(threads[i], NULL);
	free(stacks);
	return 0;
}

static int count_perf_events(pid_t pid)
{
	int count = 0;

	for (int fd = 0; fd < 256; fd++) {
		char path[64], target[64] = "";

		snprintf(path, sizeof(path), "/proc/%d/fd/%d", pid, fd);
		count += readlink(path, target, sizeof(target) - 1) > 0 &&
			 strstr(target, "perf_event");
	}
	return count;
}

/* A process is safe only from when the recorder has learned of it, and opened an event for it. */
static void await_recorder(pid_t recorder, int events_before)
{
	for (int left = 1000; left && count_perf_events(recorder) <= events_before; left--)
		usleep(10000);
}

/* Relatives that take turns on one CPU are those whose events the kernel swaps. */
static int outlive_children(int generations)
{
	static const long values[] = { 0, 1, 2 };
	pid_t recorder = getppid();
	int events = generations > 1 ? count_perf_events(recorder) : 0;

	keep_to_one_cpu();
	for (int round = 0; round < 8; round++) {
		if (fork() == 0) {
			if (generations > 1 && !round) {
				await_recorder(recorder, events);
				outlive_children(generations - 1);
			}
			for (int turn = 0; turn < round; turn++)
				sched_yield();
			_exit(0);
		}
		wait(NULL);
		mark(values, generations);
	}
	return 0;
}

int main(int argc, char **argv)
{
	static const long values[] = { 11, -22 };

	if (argc == 2 && strcmp(argv[1], "read") == 0)
		return read_zeros();
	if (argc == 2 && strcmp(argv[1], "look") == 0)
		return look_up();
	if (argc == 2 && strcmp(argv[1], "spin") == 0) {
		SPIN(20);
		return 0;
	}
	if (argc == 3 && strcmp(argv[1], "crowd") == 0)
		return crowd(atoi(argv[2]));
	if (argc == 2 && strcmp(argv[1], "outlive") == 0)
		return outlive_children(2);
	mark(values, 0);
	if (fork() == 0)
		mark(values, 1);
	wait(NULL);
	return 0;
}
