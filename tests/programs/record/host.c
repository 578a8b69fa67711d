/*
 * Runs two plugins in turn at one address, each under a caller of its own. "host turns" does only
 * that. "host stall" stops its parent, the recorder, and makes it lose samples. "host flood" makes
 * it lose the mappings of one CPU, while those of another go on arriving.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../spin.h"

static cpu_set_t allowed;

static inline __attribute__((always_inline)) void play(const char *path, const char *name,
						       double ms)
{
	void *library = dlopen(path, RTLD_NOW);
	void (*function)(double) = library ? (void (*)(double))dlsym(library, name) : NULL;

	if (!function)
		exit(1);
	printf("%p\n", function);
	function(ms);
	dlclose(library);
}

KEEP static void call_alpha(double ms)
{
	play("./alpha.so", "alpha", ms);
}

KEEP static void call_omega(double ms)
{
	play("./omega.so", "omega", ms);
}

KEEP static void afterward(double ms)
{
	SPIN(ms);
}

static void move_to_cpu(int rank)
{
	cpu_set_t one;

	CPU_ZERO(&one);
	for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &allowed) && rank-- == 0)
			CPU_SET(cpu, &one);
	sched_setaffinity(0, sizeof(one), &one);
	/* The recorder comes along, so that no stall holds it up alone. */
	sched_setaffinity(getppid(), sizeof(one), &one);
}

static void flood(void)
{
	move_to_cpu(0);
	for (int i = 0; i < 10000; i++)
		munmap(mmap(NULL, 1, PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1);
	move_to_cpu(1);
	call_alpha(0);
	move_to_cpu(0);
	call_omega(50);
}

int main(int argc, char **argv)
{
	int floods = argc > 1 && strcmp(argv[1], "flood") == 0;

	sched_getaffinity(0, sizeof(allowed), &allowed);
	if (argc < 2 || strcmp(argv[1], "turns") == 0) {
		for (int i = 0; i < 8; i++) {
			call_alpha(5);
			call_omega(5);
		}
		return 0;
	}
	call_alpha(20);
	kill(getppid(), SIGSTOP);
	if (floods)
		flood();
	else
		call_omega(200);
	kill(getppid(), SIGCONT);
	afterward(floods ? 300 : 10);
	return 0;
}
