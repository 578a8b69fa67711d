/* What programs do while they hit markers. Usage: lives SCENE [NUMBER] */
#ifndef _GNU_SOURCE
#define _GNU_SOURCE
#endif
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <tr/mark.h>
#include <unistd.h>

#include "expect.h"

TR_TRACEPOINT_DECLARE(step, (int value), (value));
TR_TRACEPOINT_DEFINE(step);
TR_MARKER(t, pair, "%d %s", "");
TR_MARKER(t, one, "%d", "");

static int number;
static _Atomic bool is_done;

static void count(int from, int to)
{
	for (int i = from; i < to; i++)
		tr_mark(t, count, "%d", i);
}

static void reap(pid_t child)
{
	int status;

	EXPECT(waitpid(child, &status, 0) == child && !status);
}

static void plain(void)
{
	count(0, number);
}

static void *run_plain(void *unused)
{
	plain();
	return unused;
}

static void together(void)
{
	pthread_t threads[4];

	for (int i = 0; i < 4; i++)
		EXPECT(!pthread_create(&threads[i], NULL, run_plain, NULL));
	for (int i = 0; i < 4; i++)
		pthread_join(threads[i], NULL);
}

static void churn(void)
{
	for (int i = 0; i < 750; i++)
		together();
}

static _Atomic int under_way;

static void *run_on(void *unused)
{
	plain();
	/* Relaxed, so that to ThreadSanitizer nothing orders these hits before the exit. */
	atomic_fetch_add_explicit(&under_way, 1, memory_order_relaxed);
	/* With a limit, since a main thread that is kept waiting would leave millions of hits. */
	for (int round = 0; round < 500; round++)
		plain();
	return unused;
}

/* The library's destructor runs while other threads still hit markers. */
static void abandon(void)
{
	pthread_t thread;

	for (int i = 0; i < 2; i++)
		EXPECT(!pthread_create(&thread, NULL, run_on, NULL));
	while (atomic_load_explicit(&under_way, memory_order_relaxed) < 2)
		usleep(100);
}

/* Each child leaves without giving its block back. */
static void orphans(void)
{
	for (int i = 0; i < number; i++) {
		pid_t child = fork();

		if (!child) {
			count(i, i + 1);
			_exit(0);
		}
		reap(child);
	}
}

static void family(void)
{
	pid_t child;

	count(0, 2);
	child = fork();
	if (!child) {
		count(10, 12);
		exit(0);
	}
	reap(child);
	count(2, 4);
}

static void replace(void)
{
	plain();
	execl("/proc/self/exe", "lives", "plain", "3", NULL);
}

static void spawn(void)
{
	pid_t child = fork();

	if (!child) {
		replace();
		_exit(1);
	}
	reap(child);
	count(0, 1);
}

static void closing(void)
{
	closefrom(3);
	for (int i = 0; i < 4; i++)
		EXPECT(open("own", O_WRONLY | O_CREAT, 0600) >= 0);
	replace();
}

static void killed(void)
{
	plain();
	raise(SIGKILL);
}

/* In the middle of a hit. */
static void crashed(void)
{
	const char *guard = mmap(NULL, 1, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	plain();
	tr_mark(t, count, "%s", guard);
}

/* The child ends the hit when the parent is long past it. */
static void fork_in_hit(struct tr_marker *marker, int first)
{
	struct tr_hit hit;
	int go[2];
	pid_t child;

	EXPECT(!pipe(go) && tr_mark_reserve(marker, &hit));
	child = fork();
	if (!child)
		EXPECT(read(go[0], &(char){ 0 }, 1) == 1);
	tr_put_int32(&hit, child ? first : -1);
	if (marker == tr_marker_get(t, pair))
		tr_put_string(&hit, child ? "parent" : "the child's, which is longer", 99);
	tr_mark_commit(&hit);
	count(first + (child ? 1 : 5), first + (child ? 3 : 7));
	if (!child)
		exit(0);
	EXPECT(write(go[1], "", 1) == 1);
	reap(child);
}

static void split(void)
{
	fork_in_hit(tr_marker_get(t, one), 10);
	fork_in_hit(tr_marker_get(t, pair), 20);
}

static volatile int handled;

static void on_alarm(int unused)
{
	(void)unused;
	tr_mark(t, handler, "%d %s", handled++, "text");
}

/* The first signal is sure to come in the middle of a hit, and the others are likely to. */
static void signals(void)
{
	struct itimerval timer = { { 0, 100 }, { 0, 100 } };
	struct tr_hit hit;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_alarm }, NULL);
	EXPECT(tr_mark_reserve(tr_marker_get(t, one), &hit));
	(void)raise(SIGALRM);
	tr_put_int32(&hit, 7);
	tr_mark_commit(&hit);
	setitimer(ITIMER_REAL, &timer, NULL);
	plain();
	signal(SIGALRM, SIG_IGN);
	printf("%d\n", handled);
}

static void mistyped(void)
{
	struct tr_hit hit;

	for (int i = 0; i < 4; i++) {
		errno = 0;
		EXPECT(tr_mark_reserve(tr_marker_get(t, pair), &hit));
		errno = EDOM;
		if (i == 0)
			tr_put_double(&hit, 1);
		tr_put_int32(&hit, i);
		if (i != 1)
			tr_put_string(&hit, "right", 99);
		if (i == 2)
			tr_put_int64(&hit, 1);
		tr_mark_commit(&hit);
		EXPECT(errno == EDOM);
	}
}

static void refused(void)
{
	static const char *const formats[] = {
		"%n", "%ln",  "%hhn",	 "%5n",	  "%1$n",      "%%%n",		 "%",
		"%y", "%2$d", "%1$d %d", "%17$d", "%1$d %1$s", "%1$.*2$s %1$.1s"
	};
	int written = -1;

	for (size_t i = 0; i < sizeof(formats) / sizeof(*formats); i++)
		EXPECT(!tr_marker_new("t", "bad", formats[i], NULL) && errno == EINVAL);
	EXPECT(!tr_marker_new("t:", "bad", "", NULL) && !tr_marker_new("t", "", "", NULL));
	tr_mark(t, sly, "%1$n", &written);
	EXPECT(written == -1);
	count(0, 1);
}

static void strings(void)
{
	char *page =
		mmap(NULL, 1 << 17, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	char *end = page + (1 << 16), *volatile none = NULL;

	EXPECT(page != MAP_FAILED && !mprotect(end, 1 << 16, PROT_NONE));
	memset(page, 'x', end - page);
	tr_mark(t, text, "%s", none);
	tr_mark(t, text, "%.*s", 5, end - 5);
	tr_mark(t, text, "%.*s", TR_MARK_STRING_MAX, end - TR_MARK_STRING_MAX);
	tr_mark(t, text, "%s", page);
	memcpy(page + TR_MARK_STRING_MAX - 1, "\u20ac", sizeof("\u20ac"));
	tr_mark(t, text, "%s", page);
}

static long long now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec * 1000000000LL + time.tv_nsec;
}

static void clocks(void)
{
	for (int i = 0; i < number; i++) {
		tr_mark(t, now, "%lld", now());
		usleep(i % 8 * 500);
	}
}

static void plugins(void)
{
	for (int i = 0; i < number; i++) {
		void *plugin = dlopen("./plugin.so", RTLD_NOW);
		pid_t child;

		EXPECT(plugin);
		((void (*)(int))dlsym(plugin, "plugin_hit"))(i);
		tr_trace(step, (i));
		EXPECT(!dlclose(plugin) && !dlopen("./plugin.so", RTLD_NOW | RTLD_NOLOAD));
		/* Neither may call into what is gone. */
		tr_trace(step, (-1));
		child = fork();
		if (!child)
			_exit(0);
		reap(child);
	}
}

static void *run_plugins(void *unused)
{
	plugins();
	return unused;
}

/* The thread ends after the plugin, whose destructor for its blocks must be gone too. */
static void threaded_plugins(void)
{
	pthread_t thread;

	EXPECT(!pthread_create(&thread, NULL, run_plugins, NULL) && !pthread_join(thread, NULL));
}

static long steady_sum, fickle_sum;

static void steady(int value)
{
	steady_sum += value;
}

static void fickle(int value)
{
	fickle_sum += value;
}

static void *toggle(void *unused)
{
	while (!is_done)
		EXPECT(!tr_attach(step, fickle) && !tr_detach(step, fickle));
	return unused;
}

static void probes(void)
{
	pthread_t thread;

	tr_trace(step, (steady_sum++));
	EXPECT(tr_detach(step, steady) == ENOENT && !tr_attach(step, steady));
	EXPECT(tr_attach(step, steady) == EEXIST && tr__tracepoint_step.call == (tr_probe)steady);
	tr_trace(step, (1));
	EXPECT(!tr_attach(step, fickle));
	tr_trace(step, (2));
	EXPECT(!tr_detach(step, fickle) && !pthread_create(&thread, NULL, toggle, NULL));
	EXPECT(fickle_sum == 2);
	for (int i = 0; i < number; i++)
		tr_trace(step, (1));
	for (int i = 0; i < 50; i++) {
		pid_t child = fork();

		if (!child) {
			alarm(60);
			_exit(tr_detach(step, steady));
		}
		reap(child);
	}
	is_done = true;
	pthread_join(thread, NULL);
	printf("%ld\n", steady_sum);
}

/* The test stops or kills the recorder while this waits for a line. */
static void on_cue(void)
{
	count(0, 1);
	puts("ready");
	fflush(stdout);
	EXPECT(getchar() == '\n');
	count(1, number);
	puts("done");
}

static uint32_t *own_shared_memory(size_t *words)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512] = "", *dash;
	uintptr_t start;

	while (!strstr(line, "memfd:tr-marks"))
		EXPECT(maps && fgets(line, sizeof(line), maps));
	fclose(maps);
	start = strtoul(line, &dash, 16);
	*words = (strtoul(dash + 1, NULL, 16) - start) / 4;
	return (uint32_t *)start;
}

static uint32_t next_random(void)
{
	static uint64_t state;

	state = (state ?: (uint64_t)number) * 6364136223846793005U + 1442695040888963407U;
	return state >> 32;
}

/* As a wild pointer would, but aimed at where the counts, definitions, headers and hits are. */
static void scribble(void)
{
	static const size_t places[][2] = { { 0, 128 },	      { 16 << 10, 64 },	 { 80 << 10, 256 },
					    { 2 << 20, 512 }, { 3 << 20, 4096 }, { 0, 3 << 20 } };
	size_t words;
	uint32_t *memory = own_shared_memory(&words);

	for (int i = 0; i < 5000; i++)
		tr_mark(t, mixed, "%d %s %Lf %f", i, "text", 1.0L, 2.0);
	for (int i = 0; i < 20000; i++) {
		const size_t *place = places[next_random() % 6];
		size_t at = (place[0] + next_random() % place[1]) / 4;
		uint32_t value = next_random();

		memory[at] = i % 2 ? value % 4 : value >> next_random() % 32;
		if (i % 200 == 0)
			usleep(1000);
	}
	for (size_t i = 0; number % 2 && i < words; i++)
		memory[i] = next_random();
	_exit(0);
}

int main(int argc, char **argv)
{
#define SCENE(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}
	static const struct {
		const char *name;
		void (*play)(void);
	} scenes[] = { SCENE(plain),	SCENE(together), SCENE(churn),	  SCENE(orphans),
		       SCENE(family),	SCENE(replace),	 SCENE(spawn),	  SCENE(closing),
		       SCENE(killed),	SCENE(crashed),	 SCENE(split),	  SCENE(signals),
		       SCENE(mistyped), SCENE(refused),	 SCENE(strings),  SCENE(clocks),
		       SCENE(probes),	SCENE(on_cue),	 SCENE(scribble), SCENE(threaded_plugins),
		       SCENE(abandon) };

	number = argc > 2 ? (int)strtol(argv[2], NULL, 10) : 0;
	for (size_t i = 0; argc > 1 && i < sizeof(scenes) / sizeof(*scenes); i++) {
		if (strcmp(argv[1], scenes[i].name) == 0) {
			scenes[i].play();
			return 0;
		}
	}
	return 2;
}
