/* Hits that come while a marker's first is still under way. Usage: first_hits SCENE [NUMBER] */
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tr/mark.h>
#include <unistd.h>

#include "expect.h"

#define THREADS 4

TR_MARKER(t, plain, "%d", "");
TR_MARKER(t, worded, "%d %s", "");

static void emit_list(struct tr_marker *marker, ...)
{
	va_list arguments;

	va_start(arguments, marker);
	tr_mark_vemit(marker, arguments);
	va_end(arguments);
}

static void hit_each_way(struct tr_marker *marker, bool is_worded)
{
	struct tr_hit hit;

	tr_mark_emit(marker, 1, "emit");
	emit_list(marker, 2, "list");
	EXPECT(tr_mark_reserve(marker, &hit));
	tr_put_int32(&hit, 3);
	if (is_worded)
		tr_put_string(&hit, "reserve", 99);
	tr_mark_commit(&hit);
}

/*
 * A fault stops the first hit at a chosen step, so nothing is left to the scheduler. The marker is
 * spread over three pages: its state, what the library keeps in it, and its text.
 */
static struct {
	struct tr_marker *marker;
	char *kept, *text;
	bool is_worded;
	int faults;
} trap;

static void protect(char *page, int protection)
{
	EXPECT(!mprotect(page, getpagesize(), protection));
}

static void set_trap(bool is_worded, void (*on_fault)(int))
{
	const struct tr_marker *model =
		is_worded ? tr_marker_get(t, worded) : tr_marker_get(t, plain);
	size_t page = getpagesize(), size = 0;
	char *pages =
		mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	EXPECT(pages != MAP_FAILED);
	for (int part = 0; part < 3; part++)
		size += strlen(model->text + size) + 1;
	trap.kept = pages + page;
	trap.text = memcpy(pages + 2 * page, model->text, size);
	trap.marker = (struct tr_marker *)(trap.kept - 2 * sizeof(void *));
	trap.marker->text = trap.text;
	trap.is_worded = is_worded;
	trap.faults = 0;
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = on_fault, .sa_flags = SA_NODEFER },
		  NULL);
}

static void spring_trap(void)
{
	tr_mark_emit(trap.marker, 4, "first");
	EXPECT(trap.faults == 1);
	tr_mark_emit(trap.marker, 5, "later");
}

/* From now on hits read the layout, so the one that was overtaken must not write there. */
static void overtake(int unused)
{
	(void)unused;
	EXPECT(!trap.faults++);
	protect(trap.text, PROT_READ);
	hit_each_way(trap.marker, trap.is_worded);
	protect(trap.kept, PROT_READ);
}

static void overtaken(bool is_worded)
{
	set_trap(is_worded, overtake);
	protect(trap.text, PROT_NONE);
	spring_trap();
}

/* These can neither wait for the layout, nor read it, nor finish it. */
static void intrude(int unused)
{
	(void)unused;
	EXPECT(!trap.faults++);
	hit_each_way(trap.marker, trap.is_worded);
	protect(trap.kept, PROT_READ | PROT_WRITE);
}

static void half_stored(bool is_worded)
{
	set_trap(is_worded, intrude);
	protect(trap.kept, PROT_NONE);
	spring_trap();
}

static struct tr_marker **markers;
static int number;
static pthread_barrier_t start;

/* Whoever leads has the first hits to make, which are slow, so the others catch up. */
static void *hit_all(void *unused)
{
	pthread_barrier_wait(&start);
	for (int i = 0; i < number; i++)
		hit_each_way(markers[i], i % 2);
	return unused;
}

static void crowd(void)
{
	pthread_t threads[THREADS];

	EXPECT(number > 0);
	markers = calloc(number, sizeof(struct tr_marker *));
	EXPECT(markers && !pthread_barrier_init(&start, NULL, THREADS));
	for (int i = 0; i < number; i++) {
		markers[i] = tr_marker_new("t", "fresh", i % 2 ? "%d %s" : "%d", NULL);
		EXPECT(markers[i]);
	}
	for (int i = 0; i < THREADS; i++)
		EXPECT(!pthread_create(&threads[i], NULL, hit_all, NULL));
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);
}

int main(int argc, char **argv)
{
	EXPECT(argc > 1);
	number = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
	if (strcmp(argv[1], "overtaken") == 0)
		overtaken(number);
	else if (strcmp(argv[1], "half_stored") == 0)
		half_stored(number);
	else if (strcmp(argv[1], "crowd") == 0)
		crowd();
	else
		return 2;
	return 0;
}
