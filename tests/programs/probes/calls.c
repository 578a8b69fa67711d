/*
 * Calls whose entries and returns do not simply alternate: calls deep|jump|tail|fork|stall|migrate
 * Each probed function gives back its number among all entries, by which a test knows its entry.
 */
#define _GNU_SOURCE
#include <sched.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../spin.h"

#define TAIL_CALLS __attribute__((noipa))

static long entries;
static jmp_buf out;

KEEP long probed_deep(int depth)
{
	long number = entries++;

	if (depth > 1)
		probed_deep(depth - 1);
	return number;
}

KEEP long probed_thrower(int depth, int jumps)
{
	long number = entries++;

	if (depth > 1)
		probed_thrower(depth - 1, jumps);
	else if (jumps)
		longjmp(out, 1);
	return number;
}

/* The innermost of its calls never returns, and nor does what that calls. */
KEEP long probed_catcher(int depth)
{
	volatile long number = entries++;

	if (!depth)
		probed_thrower(2, 1);
	else if (depth > 1 || !setjmp(out))
		probed_catcher(depth - 1);
	return number;
}

extern long twin(int depth) __attribute__((alias("probed_deep")));

/* A chain of these returns all at once, with one value. */
long probed_pong(int left);

TAIL_CALLS long probed_ping(int left)
{
	return left > 1 ? probed_pong(left - 1) : -1;
}

TAIL_CALLS long probed_pong(int left)
{
	return left > 1 ? probed_ping(left - 1) : -1;
}

KEEP int probed_fork(void)
{
	return fork();
}

KEEP void noise(void)
{
}

static void move_to(int nth, const cpu_set_t *allowed)
{
	cpu_set_t one;

	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++) {
		if (!CPU_ISSET(cpu, allowed) || nth--)
			continue;
		CPU_ZERO(&one);
		CPU_SET(cpu, &one);
		sched_setaffinity(0, sizeof(one), &one);
	}
}

static int recorder_is_stopped(void)
{
	char path[64], state = 0;
	FILE *file;

	snprintf(path, sizeof(path), "/proc/%d/stat", getppid());
	file = fopen(path, "r");
	if (fscanf(file, "%*d %*s %c", &state) != 1)
		_exit(1);
	fclose(file);
	return state == 'T';
}

/* The return of the first call is lost, and so is the entry of the second. */
KEEP void stalled(int round, const cpu_set_t *allowed, int migrates)
{
	if (round == 0) {
		kill(getppid(), SIGSTOP);
		while (!recorder_is_stopped())
			usleep(1000);
		/* The first have stacks and fill the ring, and the others what room is left. */
		for (int i = 0; i < 1500; i++)
			noise();
		for (int i = 0; i < 1000; i++)
			probed_deep(1);
	} else if (migrates) {
		move_to(1, allowed);
	} else {
		kill(getppid(), SIGCONT);
		usleep(300000);
	}
}

static void stall(int migrates)
{
	cpu_set_t allowed;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	move_to(0, &allowed);
	for (volatile int round = 0; round < 2; round++)
		stalled(round, &allowed, migrates);
	kill(getppid(), SIGCONT);
}

int main(int argc, char **argv)
{
	for (volatile int round = 0; argc == 2 && round < 3; round++) {
		if (!strcmp(argv[1], "deep")) {
			probed_deep(100);
		} else if (!strcmp(argv[1], "jump")) {
			probed_catcher(3);
			if (!setjmp(out))
				probed_thrower(3, round != 1);
		} else if (!strcmp(argv[1], "tail")) {
			probed_ping(round ? 5 : 100);
		} else if (!strcmp(argv[1], "fork")) {
			if (!probed_fork())
				return 0;
			wait(NULL);
		} else if (!round) {
			stall(!strcmp(argv[1], "migrate"));
		}
	}
	return 0;
}
