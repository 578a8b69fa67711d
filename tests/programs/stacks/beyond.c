/* Runs the scenes that are named, whose stacks the kernel's copy cannot hold. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <ucontext.h>
#include <unistd.h>

#include "spin.h"

#define LEVELS 300
#define WORK(rounds)                                                                               \
	for (int i = 0; i < (rounds); i++)                                                         \
	__asm__ volatile("" : "+r"(i))

static char **rest;

/* Whoever calls it, its frames are alike to the last byte. */
KEEP static void descend(int levels, void (*then)(void))
{
	volatile char room[1000];

	room[0] = 0;
	levels ? descend(levels - 1, then) : then();
	room[1] = room[0];
}

KEEP static void burrow(int levels, void (*then)(void))
{
	levels ? burrow(levels - 1, then) : then();
}

static int is_traced(void)
{
	FILE *status = fopen("/proc/thread-self/status", "r");
	char line[256];
	int tracer = 0;

	while (fgets(line, sizeof(line), status))
		sscanf(line, "TracerPid: %d", &tracer);
	fclose(status);
	return tracer != 0;
}

KEEP static void leaf(void)
{
	SPIN(200);
}

KEEP static void until_traced(void)
{
	for (int round = 0; round < 2000 && !is_traced(); round++)
		SPIN(5);
}

KEEP static void left_leaf(void)
{
	WORK(300000);
}

KEEP static void right_leaf(void)
{
	WORK(100000);
}

KEEP static void left(void)
{
	descend(LEVELS, left_leaf);
}

KEEP static void right(void)
{
	descend(LEVELS, right_leaf);
}

KEEP static void on_top(void)
{
	WORK(400000);
}

KEEP static void warm(void)
{
	descend(LEVELS, until_traced);
}

KEEP static void mixed(void)
{
	REPEAT_FOR (1500) {
		left();
		right();
		on_top();
	}
}

KEEP static void calls(void)
{
	static char bytes[30000];
	static int fd;

	fd = fd ?: open("/dev/urandom", O_RDONLY);
	if (read(fd, bytes, sizeof(bytes)) < 0)
		abort();
}

KEEP static void faults(void)
{
	const int size = 1 << 18;
	volatile char *pages =
		mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	for (int at = 0; at < size; at += 4096)
		pages[at] = 1;
	munmap((void *)pages, size);
}

KEEP static void kernel_round(int levels)
{
	descend(levels, left_leaf);
	descend(levels, calls);
	descend(levels, faults);
}

KEEP static void kernel_low(void)
{
	kernel_round(LEVELS);
}

KEEP static void kernel_high(void)
{
	kernel_round(1);
}

KEEP static void kernel(void)
{
	REPEAT_FOR (2000) {
		kernel_low();
		kernel_high();
	}
}

KEEP static void deep(void)
{
	descend(LEVELS, leaf);
}

KEEP static void shallow(void)
{
	leaf();
}

KEEP static void *in_thread(void *unused)
{
	deep();
	return unused;
}

KEEP static void thread(void)
{
	pthread_t id;

	pthread_create(&id, NULL, in_thread, NULL);
	pthread_join(id, NULL);
}

KEEP static void huge(void)
{
	descend(7000, leaf);
}

KEEP static void endless(void)
{
	burrow(100000, leaf);
}

static void (*handled)(void);

KEEP static void handler(int signal)
{
	(void)signal;
	handled();
}

KEEP static void handle_on(void *stack, size_t size, void (*work)(void))
{
	handled = work;
	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = size }, NULL);
	sigaction(SIGUSR1,
		  &(struct sigaction){ .sa_handler = handler, .sa_flags = SA_ONSTACK | SA_SIGINFO },
		  NULL);
	raise(SIGUSR1);
	sigaltstack(&(stack_t){ .ss_flags = SS_DISABLE }, NULL);
}

static char spare[1 << 20];

KEEP static void warm_signal(void)
{
	handle_on(spare, sizeof(spare), until_traced);
}

KEEP static void signal_static(void)
{
	handle_on(spare, sizeof(spare), leaf);
}

/* The interrupted frames lie below the handler's. */
KEEP static void signal_local(void)
{
	char stack[1 << 16] = {};

	handle_on(stack, sizeof(stack), leaf);
}

KEEP static void in_fiber(void)
{
	deep();
	deep();
}

KEEP static void fiber(void)
{
	static ucontext_t home, away;

	getcontext(&away);
	away.uc_stack = (stack_t){ .ss_sp = spare, .ss_size = sizeof(spare) };
	away.uc_link = &home;
	makecontext(&away, in_fiber, 0);
	swapcontext(&home, &away);
}

static void tell(void)
{
	printf("%s\n", is_traced() ? "traced" : "free");
}

KEEP static void await(void)
{
	until_traced();
	tell();
}

static void listen(void)
{
	printf("ready\n");
	getchar();
}

KEEP static void wait_briefly(void)
{
	struct epoll_event event;
	int fd = epoll_create1(0), broken = 0;

	REPEAT_FOR (200) {
		WORK(500000);
		broken += epoll_wait(fd, &event, 1, 1) < 0;
	}
	printf("%d broken\n", broken);
}

/* A signal that is ignored wakes a thread that is traced. */
KEEP static void waits(void)
{
	signal(SIGALRM, SIG_IGN);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 3000 }, { 0, 3000 } }, NULL);
	descend(LEVELS, wait_briefly);
}

static void child(void)
{
	if (!fork()) {
		tell();
		_exit(0);
	}
	wait(NULL);
}

#ifdef TRACES
static void trace(void)
{
	printf("%s\n", ptrace(PTRACE_TRACEME, 0, 0, 0) ? strerror(errno) : "mine");
}
#endif

static void become(void)
{
	execv(rest[0], rest);
}

static void ids(void)
{
	printf("%d\n", (int)geteuid());
}

#define SCENE(name)                                                                                \
	{                                                                                          \
#name, name                                                                        \
	}

static const struct scene {
	const char *name;
	void (*run)(void);
} scenes[] = {
	SCENE(warm),  SCENE(mixed),   SCENE(deep),	  SCENE(shallow),	SCENE(thread),
	SCENE(huge),  SCENE(endless), SCENE(warm_signal), SCENE(signal_static), SCENE(signal_local),
	SCENE(fiber), SCENE(tell),    SCENE(await),	  SCENE(listen),	SCENE(waits),
	SCENE(child), SCENE(become),  SCENE(ids),	  SCENE(kernel),
#ifdef TRACES
	SCENE(trace),
#endif
};

KEEP int main(int argc, char **argv)
{
	(void)argc;
	setbuf(stdout, NULL);
	for (rest = argv + 1; *rest;) {
		const struct scene *scene = scenes;

		while (strcmp(scene->name, *rest) != 0)
			scene++;
		rest++;
		scene->run();
	}
	return 0;
}
