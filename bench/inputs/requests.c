/* Serves requests of three steps. `requests SEED FAULT` plants a cause of slow ones. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <tr/mark.h>
#include <unistd.h>

#define REQUESTS 1000
#define STEP_TURNS 600000
#define STALL_US 10000
#define APART __attribute__((noipa))
#define STEP(name)                                                                                 \
	APART void name(double size)                                                               \
	{                                                                                          \
		for (long turns = (long)(STEP_TURNS * size * (0.5 + drand48())); turns--;)         \
			__asm__ volatile("");                                                      \
	}

STEP(parse)
STEP(look_up)
STEP(render)
STEP(rehash)

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

APART int fetch(void)
{
	return usleep(STALL_US) + 1;
}

APART int enter(void)
{
	return pthread_mutex_lock(&lock) + pthread_mutex_unlock(&lock);
}

static void *hold_now_and_then(void *unused)
{
	while (!usleep(5 * STALL_US) && !pthread_mutex_lock(&lock)) {
		usleep(STALL_US);
		pthread_mutex_unlock(&lock);
	}
	return unused;
}

int main(int argc, char **argv)
{
	pthread_t holder;

	if (argc != 3 ||
	    (!strcmp(argv[2], "enter") && pthread_create(&holder, NULL, hold_now_and_then, NULL)))
		return 1;
	srand48(strtol(argv[1], NULL, 10));
	for (int i = 0; i < REQUESTS; i++) {
		const char *fault = drand48() < 0.01 ? argv[2] : "";
		double size = strcmp(fault, "size") ? 1 : 20;

		tr_span_begin(web, get, "%d", i);
		parse(size);
		enter();
		look_up(strcmp(fault, "look_up") ? size : 50);
		if (!strcmp(fault, "rehash"))
			rehash(50);
		if (!strcmp(fault, "fetch"))
			fetch();
		render(size);
		tr_span_end(web, get);
	}
	return 0;
}
