/* Signals, the calls that they could break, and stacks. */
#include "observe.h"

#include <poll.h>
#include <setjmp.h>
#include <sys/epoll.h>
#include <sys/signalfd.h>
#include <sys/time.h>
#include <ucontext.h>

static const uint64_t all = UINT64_MAX;

static void set_handler(int signal, void (*handler)(int), int flags)
{
	sigaction(signal, &(struct sigaction){ .sa_handler = handler, .sa_flags = flags }, NULL);
}

static void *show_state(void *unused)
{
	uint64_t mask, action[4];
	stack_t stack;

	work(NULL);
	for (int signal = 1; signal < NSIG; signal++) {
		struct sigaction old = {};
		int result = sigaction(signal, NULL, &old);

		syscall(SYS_rt_sigaction, signal, NULL, action, sizeof(mask));
		printf("%d: %d %d %d %x %lx\n", signal, result, old.sa_handler == SIG_IGN,
		       action[0] > 1 ? 2 : (int)action[0], old.sa_flags, old.sa_mask.__val[0]);
	}
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, NULL, &mask, sizeof(mask));
	SHOW(mask);
	syscall(SYS_rt_sigpending, &mask, sizeof(mask));
	SHOW(mask);
	sigaltstack(NULL, &stack);
	printf("stack: %d %zu\n", stack.ss_flags, stack.ss_size);
	return unused;
}

void state(void)
{
	show_state(NULL);
}

void inherited(void)
{
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGUSR2);
	sigprocmask(SIG_BLOCK, &set, NULL);
	raise(SIGUSR2);
	signal(SIGPROF, SIG_IGN);
	signal(SIGPIPE, SIG_IGN);
	syscall(SYS_rt_sigaction, 32, (uint64_t[4]){ (uintptr_t)SIG_IGN }, NULL, sizeof(all));
	join(start(show_state, NULL));
	become("state");
}

static void take_any(void)
{
	struct signalfd_siginfo info;
	sigset_t full, none;

	memset(&full, 0xff, sizeof(full));
	sigemptyset(&none);
	work(NULL);
	SHOW(sigtimedwait(&full, NULL, &(struct timespec){}));
	work(NULL);
	SHOW(read(signalfd(-1, &full, SFD_NONBLOCK), &info, sizeof(info)));
	SHOW(ppoll(NULL, 0, &(struct timespec){ .tv_nsec = 1000 }, &none));
}

void blocks_all(void)
{
	sigset_t full;

	memset(&full, 0xff, sizeof(full));
	sigprocmask(SIG_SETMASK, &full, NULL);
	take_any();
	become("state");
}

void blocks_all_by_syscall(void)
{
	syscall(SYS_rt_sigprocmask, SIG_BLOCK, &all, NULL, sizeof(all));
	take_any();
}

void inherits_all_blocked(void)
{
	syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, NULL, sizeof(all));
	become("was_blocked");
}

void was_blocked(void)
{
	take_any();
}

static void *drain(void *fd)
{
	static char bytes[MIB];

	while (read(*(int *)fd, bytes, sizeof(bytes)) > 0)
		continue;
	return NULL;
}

/* For Python to call too. */
int count_broken_calls(int ms)
{
	static char bytes[MIB];
	struct timespec moment = { .tv_nsec = 1000 };
	int epoll = epoll_create1(0), zero = open("/dev/zero", O_RDONLY), ends[2], broken = 0;
	struct epoll_event event;
	pthread_t reader;

	if (pipe(ends) != 0)
		abort();
	reader = start(drain, ends);
	REPEAT_FOR (ms) {
		errno = EDOM;
		for (volatile int i = 0; i < 100000; i++)
			continue;
		broken += errno != EDOM;
		broken += nanosleep(&moment, NULL) != 0;
		broken += ppoll(NULL, 0, &moment, NULL) != 0;
		broken += read(zero, bytes, sizeof(bytes)) != sizeof(bytes);
		broken += write(ends[1], bytes, sizeof(bytes) / 4) != sizeof(bytes) / 4;
		broken += epoll_wait(epoll, &event, 1, 1) != 0;
	}
	close(ends[1]);
	join(reader);
	errno = 0;
	return broken;
}

void calls(void)
{
	SHOW(count_broken_calls(work_ms * 2));
	work(NULL);
}

static volatile int hits, strays;
static pthread_t worker;

static void count_hit(int signal, siginfo_t *info, void *context)
{
	Dl_info place = {};
	void *pc;

	(void)signal, (void)info;
	memcpy(&pc, &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP], sizeof(pc));
	dladdr(pc, &place);
	strays += pthread_self() != worker || (place.dli_fname && strstr(place.dli_fname, "agent"));
	hits++;
}

static void profile(bool has_timer)
{
	struct sigaction action = { .sa_sigaction = count_hit, .sa_flags = SA_SIGINFO };
	struct timespec often = { .tv_nsec = 1000000 };
	struct timeval as_often = { .tv_usec = 1000 };
	timer_t timer;

	worker = pthread_self();
	sigaction(SIGPROF, &action, NULL);
	if (has_timer && timer_create(CLOCK_PROCESS_CPUTIME_ID,
				      &(struct sigevent){ .sigev_signo = SIGPROF }, &timer) == 0)
		timer_settime(timer, 0, &(struct itimerspec){ often, often }, NULL);
	else
		setitimer(ITIMER_PROF, &(struct itimerval){ as_often, as_often }, NULL);
}

static void await_hits(void)
{
	work(NULL);
	while (hits < 5)
		continue;
	signal(SIGPROF, SIG_IGN);
	SHOW(strays);
}

void profiles_itself(void)
{
	profile(false);
	await_hits();
}

void profiles_its_threads(void)
{
	start(sleep_on, NULL);
	profile(false);
	await_hits();
}

void profiles_later_threads(void)
{
	profile(true);
	start(sleep_on, NULL);
	await_hits();
}

static void notify(union sigval fd)
{
	close(fd.sival_int);
}

/* glibc has our signal wake the thread that serves these. */
void timer_with_thread(void)
{
	struct sigevent event = { .sigev_notify = SIGEV_THREAD, .sigev_notify_function = notify };
	timer_t timer;
	int ends[2];

	SHOW(pipe(ends));
	event.sigev_value.sival_int = ends[1];
	SHOW(timer_create(CLOCK_MONOTONIC, &event, &timer));
	timer_settime(timer, 0, &(struct itimerspec){ .it_value.tv_nsec = 1000 }, NULL);
	work(NULL);
	SHOW(read(ends[0], &event, 1));
}

static void work_plainly(void)
{
	work(NULL);
}

static void work_in_handler(int signal)
{
	(void)signal;
	work(NULL);
}

static char *guarded(size_t size)
{
	char *at = mmap(NULL, size + 8 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	mprotect(at + 4 * KIB, (size + 4095) & ~4095UL, PROT_READ | PROT_WRITE);
	return at + 4 * KIB;
}

static void run_on(void *stack, size_t size)
{
	ucontext_t back, there;

	getcontext(&there);
	there.uc_stack = (stack_t){ .ss_sp = stack, .ss_size = size };
	there.uc_link = &back;
	makecontext(&there, work_plainly, 0);
	SHOW(swapcontext(&back, &there));
}

void tiny_coroutine(void)
{
	run_on(guarded(KIB), KIB);
}

void coroutine_within_stack(void)
{
	_Alignas(4096) char stack[16 * KIB];

	mprotect(stack + 12 * KIB, 4 * KIB, PROT_NONE);
	run_on(stack, 12 * KIB);
	mprotect(stack + 12 * KIB, 4 * KIB, PROT_READ | PROT_WRITE);
}

static void *work_near_the_end(void *unused)
{
	pthread_attr_t attributes;
	char *lowest;
	size_t size;

	SHOW(system("true")); /* NOLINT(cert-env33-c) */
	pthread_getattr_np(pthread_self(), &attributes);
	pthread_attr_getstack(&attributes, (void **)&lowest, &size);
	volatile char used[(char *)&size - lowest - KIB];

	used[0] = 0;
	work(NULL);
	return used[0] ? lowest : unused;
}

void smallest_thread(void)
{
	pthread_attr_t attributes;
	pthread_t thread;

	for (int i = 0; i < 3000; i++) {
		char name[16];

		snprintf(name, sizeof(name), "V%d", i);
		setenv(name, "", 1);
	}
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, PTHREAD_STACK_MIN);
	SHOW(pthread_create(&thread, &attributes, work_near_the_end, NULL) ?: join(thread));
}

static void handle_on_stack_of(size_t size)
{
	SHOW(sigaltstack(&(stack_t){ .ss_sp = guarded(size), .ss_size = size }, NULL));
	set_handler(SIGUSR1, work_in_handler, SA_ONSTACK);
}

void small_signal_stack(void)
{
	handle_on_stack_of(8 * KIB);
	raise(SIGUSR1);
	show_state(NULL);
	SHOW(sigaltstack(&(stack_t){ .ss_flags = SS_DISABLE }, NULL));
	show_state(NULL);
}

void tiny_signal_stack(void)
{
	handle_on_stack_of(2 * KIB);
	work(NULL);
}

static void *imitate_timer(void *has_begun)
{
	for (int i = 0; i < 1000; i++) {
		syscall(SYS_rt_tgsigqueueinfo, getpid(), getpid(), 32,
			&(siginfo_t){ .si_code = SI_TIMER });
		__atomic_store_n((bool *)has_begun, true, __ATOMIC_RELAXED);
		for (int pause = i % 64; pause--;)
			getppid();
	}
	return NULL;
}

/* The agent's signal may come before it has seen how small the stack is. Alone, that would kill. */
void tiny_stack_under_signals(void)
{
	stack_t stack = { .ss_sp = guarded(2 * KIB), .ss_size = 2 * KIB };
	static bool has_begun;

	if (work_ms)
		start(imitate_timer, &has_begun);
	while (work_ms && !__atomic_load_n(&has_begun, __ATOMIC_RELAXED))
		continue;
	SHOW(sigaltstack(&stack, NULL));
}

static KEEP void leave_signal_stack(void)
{
	char stack[64 * KIB];

	sigaltstack(&(stack_t){ .ss_sp = stack, .ss_size = sizeof(stack) }, NULL);
}

static KEEP bool keeps_its_frame(void)
{
	char frame[128 * KIB];

	memset(frame, 1, sizeof(frame));
	work(frame);
	return !memchr(frame, 0, sizeof(frame));
}

void stale_signal_stack(void)
{
	leave_signal_stack();
	SHOW(keeps_its_frame());
}

static sigjmp_buf rescue;

static void escape(int signal)
{
	siglongjmp(rescue, signal);
}

static KEEP int descend(int depth)
{
	volatile char frame[200] = {};

	return depth < 0 ? 0 : descend(depth + 1) + frame[0];
}

static void *overflow(void *unused)
{
	sigaltstack(&(stack_t){ .ss_sp = guarded(32 * KIB), .ss_size = 32 * KIB }, NULL);
	REPEAT_FOR (work_ms + 1)
		if (!sigsetjmp(rescue, true))
			descend(0);
	return work(unused);
}

void overflows(void)
{
	set_limit(RLIMIT_STACK, MIB);
	set_handler(SIGSEGV, escape, SA_ONSTACK);
	SHOW(overflow(NULL));
	SHOW(join(start(overflow, NULL)));
}

static void clean_up(void *text)
{
	puts(text);
}

static void *be_cancelled(void *is_async)
{
	pthread_cleanup_push(clean_up, "cleaned up");
	/* NOLINTNEXTLINE(cert-pos47-c) */
	pthread_setcanceltype(is_async ? PTHREAD_CANCEL_ASYNCHRONOUS : PTHREAD_CANCEL_DEFERRED,
			      NULL);
	__atomic_store_n(&hits, 1, __ATOMIC_RELEASE);
	while (is_async || pause())
		__asm__ volatile("");
	pthread_cleanup_pop(false);
	return NULL;
}

void cancels(void)
{
	for (int i = 0; i < 4; i++) {
		pthread_t thread;

		hits = 0;
		thread = start(be_cancelled, i % 2 ? &thread : NULL);
		while (!hits)
			usleep(1000);
		SHOW(pthread_cancel(thread) ?: join(thread));
	}
	work(NULL);
}
