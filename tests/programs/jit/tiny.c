/*
 * A JIT for x86-64 that does as its arguments say, in order. All its code lies at one address.
 *
 *	map, append, dump, tsc	starts a perf map, anew or not, or a jitdump on either clock
 *	hold			keeps what it writes in a buffer until it exits
 *	load=NAME		makes new code, and announces it if there is a file
 *	say=NAME		only announces it
 *	put=TEXT		adds just that to the map
 *	move			moves the code, and announces that in the jitdump
 *	run=MS			runs it
 *	skip			passes over the caller that the next run would have
 *	shift=OFFSET		makes a time namespace for its children
 *	fork			the child goes on, and the parent waits and exits
 *	sh=COMMAND		runs a command, with $MAP set
 *
 * With -DSTEPPED a run is five instructions, each of which it samples itself, and there is also
 *
 *	tell=LINE		gives that to the recorder, as in tests/tools/replay_captures.c
 */
#define _GNU_SOURCE
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "spin.h"
#include "time_namespace.h"

#define SIZE 128

#ifdef STEPPED
#include "capture.h"
#define RUN(ms)                                                                                    \
	capture_steps = (struct capture_steps){ .start = (uintptr_t)code,                          \
						.end = (uintptr_t)code + SIZE,                     \
						.is_in_step = 1 };                                 \
	STEPS_BEGIN();                                                                             \
	((void (*)(long))code)(2);                                                                 \
	STEPS_END()
#else
#define capture_tell(...) (void)0
#define RUN(ms)                                                                                    \
	for (double end = thread_ms() + (ms); thread_ms() < end;)                                  \
	((void (*)(long))code)(1000000)
#endif

static uint8_t *code;
static FILE *map, *dump;
static int counts_ticks, holds;
static char map_path[64];

static uint64_t now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return counts_ticks ? __builtin_ia32_rdtsc() : time.tv_sec * 1000000000ull + time.tv_nsec;
}

static void put(uint64_t value, size_t size)
{
	fwrite(&value, size, 1, dump);
}

static void put_prefix(uint32_t type, size_t size)
{
	put(type, 4);
	put(16 + size, 4);
	put(now(), 8);
}

static void start_dump(void)
{
	char path[64];

	sprintf(path, "jit-%d.dump", getpid());
	dump = fopen(path, "w+");
	put(0x4a695444 | 1ull << 32, 8);
	put(40 | 62ull << 32, 8);
	put((uint64_t)getpid() << 32, 8);
	put(now(), 8);
	put(counts_ticks, 8);
	if (mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(dump), 0) == MAP_FAILED)
		exit(1);
	capture_tell("maps %x", getpid());
}

static void announce(const char *name)
{
	if (map)
		fprintf(map, "%lx %x %s\n", (uintptr_t)code, SIZE, name);
	if (!dump)
		return;
	put_prefix(2, 32 + sizeof("tiny.src"));
	put((uintptr_t)code, 8);
	put(1, 8);
	put((uintptr_t)code, 8);
	put(42, 8);
	fwrite("tiny.src", sizeof("tiny.src"), 1, dump);
	put_prefix(0, 40 + strlen(name) + 1 + SIZE);
	put(getpid(), 8);
	put((uintptr_t)code, 8);
	put((uintptr_t)code, 8);
	put(SIZE, 8);
	put(0, 8);
	fwrite(name, strlen(name) + 1, 1, dump);
	fwrite(code, SIZE, 1, dump);
}

/* A loop with no frame, which is the same each time. What surrounds it is not. */
static void load(const char *name)
{
	static int count;

	memset(code, ++count, SIZE);
	/* 1: dec %rdi; jnz 1b; ret */
	memcpy(code, (unsigned char[]){ 0x48, 0xff, 0xcf, 0x75, 0xfb, 0xc3 }, 6);
	announce(name);
}

static void move(void)
{
	memcpy(code + 1024, code, SIZE);
	put_prefix(1, 48);
	put(getpid(), 8);
	put((uintptr_t)code + 1024, 8);
	put((uintptr_t)code, 8);
	put((uintptr_t)code + 1024, 8);
	put(SIZE, 8);
	put(0, 8);
	code += 1024;
}

/* Each run has its own caller, so that a test can tell what the name should be. */
#define RUNNER(name)                                                                               \
	static KEEP void name(int ms)                                                              \
	{                                                                                          \
		RUN(ms);                                                                           \
	}
RUNNER(run_0)
RUNNER(run_1)
RUNNER(run_2)

static void fork_and_wait(void)
{
	if (fork()) {
		wait(NULL);
		exit(0);
	}
	map = dump = NULL;
	capture_tell("fork now %x %x %x %x", getpid(), getpid(), getppid(), getppid());
}

static void obey(const char *verb, const char *value)
{
	static void (*const runners[])(int) = { run_0, run_1, run_2 };
	static int runs;

	sprintf(map_path, "/tmp/perf-%d.map", getpid());
	counts_ticks |= !strcmp(verb, "tsc");
	holds |= !strcmp(verb, "hold");
	if (!strcmp(verb, "map") || !strcmp(verb, "append"))
		map = fopen(map_path, *verb == 'm' ? "w" : "a");
	else if (!strcmp(verb, "dump") || !strcmp(verb, "tsc"))
		start_dump();
	else if (!strcmp(verb, "load"))
		load(value);
	else if (!strcmp(verb, "say"))
		announce(value);
	else if (!strcmp(verb, "put"))
		fputs(value, map);
	else if (!strcmp(verb, "move"))
		move();
	else if (!strcmp(verb, "run"))
		runners[runs++ % 3](value ? atoi(value) : 0);
	else if (!strcmp(verb, "skip"))
		runs++;
	else if (!strcmp(verb, "tell"))
		capture_tell("%s", value);
	else if (!strcmp(verb, "shift"))
		shift_children(value);
	else if (!strcmp(verb, "fork"))
		fork_and_wait();
	/* NOLINTNEXTLINE(cert-env33-c) */
	else if (!strcmp(verb, "sh") && (setenv("MAP", map_path, 1) || system(value)))
		exit(1);
}

int main(int argc, char **argv)
{
	code = mmap((void *)0x10000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	capture_tell("maps %x", getpid());
	for (int i = 1; i < argc; i++) {
		const char *verb = strsep(&argv[i], "=");

		obey(verb, argv[i]);
		if (!holds)
			fflush(NULL);
	}
	return 0;
}
