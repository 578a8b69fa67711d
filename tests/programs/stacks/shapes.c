/*
 * Runs through frames of every shape: shapes MILLISECONDS SCENE... The functions are tiny, so that
 * many samples fall in prologues and epilogues. tests/support/shapes.py has the call graph.
 * With -DSTEPPED it plays each scene once and samples each of its instructions. With -DEMULATED it
 * plays each once, for an emulator to step through.
 */
#include <alloca.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../spin.h"

static volatile long sink = 3;
static const char *volatile text = "";

#ifdef EMULATED
#include "restorer.h"
#else
#define set_action(number, action) sigaction(number, action, NULL)
#endif

#if defined(STEPPED) || defined(EMULATED)
#define ROUNDS(count) 1
/* A reading of the fine clock starts over at each tick, and stepping may take longer than one. */
#define CLOCK CLOCK_MONOTONIC_COARSE
#else
#define ROUNDS(count) (count)
#define CLOCK CLOCK_MONOTONIC
#endif

#ifdef STEPPED
#include "../capture.h"
#else
#define STEPS_BEGIN()
#define STEPS_END()
#define STEPS_RESUME()
#endif

KEEP static long leaf(long value)
{
	return value * sink / (sink + 1);
}

/* Keeps values across its calls, so it saves registers. */
KEEP static long saver(long value)
{
	long first = sink, second = sink, third = leaf(value);

	return leaf(first) + first * second + third * value;
}

KEEP static long roomy(long value)
{
	volatile long room[40];

	room[value & 31] = value;
	return saver(room[value & 31]) + 1;
}

KEEP static void plain(void)
{
	sink = (roomy(sink) & 1) + 3;
}

KEEP static long growing(long value)
{
	volatile char *room = alloca(value * 16 + 16);

	room[0] = 1;
	return roomy(value) + room[0];
}

KEEP static void grown(void)
{
	sink = (growing(sink) & 1) + 3;
}

/* With alloca too, gcc needs expressions to describe it. */
KEEP static void realigned(void)
{
	_Alignas(128) volatile long aligned[4] = { 1 };
	volatile char *room = alloca(sink);

	room[0] = 1;
	sink = ((saver(aligned[0]) + room[0]) & 1) + 3;
}

KEEP static void library(void)
{
	for (int i = 0; i < ROUNDS(8); i++)
		sink = (long)strlen(text) + 3;
}

KEEP static void vdso(void)
{
	struct timespec now;

	clock_gettime(CLOCK, &now);
	sink = 3;
}

KEEP static int compare(const void *left, const void *right)
{
	return (int)leaf(*(const long *)left - *(const long *)right);
}

/* Its header has a `leaf` of its own. Not qsort: that calls memcpy, whose CFI is wrong on i386. */
void *lfind(const void *key, const void *items, size_t *count, size_t size,
	    int (*order)(const void *, const void *));

KEEP static void callback(void)
{
	long values[] = { 20, 10 }, wanted = 10;
	size_t count = 2;

	sink = !lfind(&wanted, values, &count, sizeof(*values), compare) + 3;
}

KEEP static void handler(int number)
{
	STEPS_RESUME();
	for (int i = 0; i < ROUNDS(20 * number); i++)
		sink = (saver(number) & 1) + 3;
}

KEEP static void signaled(void)
{
	kill(getpid(), SIGUSR1);
	sink = 3;
}

KEEP static void elsewhere(void)
{
	kill(getpid(), SIGUSR2);
	sink = 3;
}

KEEP static long recurse(long depth)
{
	volatile long room[16] = { depth };

	if (depth)
		return recurse(depth - 1) + room[0];
	STEPS_BEGIN();
	for (int i = 0; i < ROUNDS(2000); i++)
		room[1] = leaf(i);
	STEPS_END();
	return 0;
}

KEEP static void deep(void)
{
	STEPS_END();
	sink = (recurse(100) & 1) + 3;
}

KEEP static void abyss(void)
{
	STEPS_END();
	sink = (recurse(1000) & 1) + 3;
}

static const struct scene {
	const char *name;
	void (*play)(void);
	int times;
} scenes[] = {
	{ "plain", plain, 9000 },
	{ "grown", grown, 9000 },
	{ "realigned", realigned, 9000 },
	{ "library", library, 9000 },
	{ "vdso", vdso, 9000 },
	{ "callback", callback, 9000 },
	{ "signaled", signaled, 50 },
	{ "elsewhere", elsewhere, 50 },
	{ "deep", deep, 20 },
	{ "abyss", abyss, 20 },
};

static double each_ms;

KEEP static void *direct(void *name)
{
	const struct scene *scene = scenes;
	double end = thread_ms() + each_ms;

	while (strcmp(scene->name, name) != 0)
		scene++;
	do {
		STEPS_BEGIN();
		for (int i = 0; i < ROUNDS(scene->times); i++)
			scene->play();
		STEPS_END();
	} while (thread_ms() < end);
	return NULL;
}

KEEP static _Noreturn void finish(char **names)
{
	pthread_t thread;

	for (; *names; names++)
		if (**names != '&')
			direct(*names);
		else if (pthread_create(&thread, NULL, direct, *names + 1) == 0)
			pthread_join(thread, NULL);
	exit(0);
}

/* It ends in a call, so that call's return address is outside it. */
int main(int argc, char **argv)
{
	static char other_stack[1 << 16];

	if (argc < 2)
		return 2;
	each_ms = strtod(argv[1], NULL);
	sigaltstack(&(stack_t){ .ss_sp = other_stack, .ss_size = sizeof(other_stack) }, NULL);
	set_action(SIGUSR1, (&(struct sigaction){ .sa_handler = handler }));
	set_action(SIGUSR2, (&(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK }));
	finish(argv + 2);
}
