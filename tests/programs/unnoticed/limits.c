/* Limits and seccomp filters, which leave no room for the agent. */
#include "observe.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

#define THREADS 12

static pthread_barrier_t barrier;
static pthread_t threads[THREADS];

static void use_stack(int signal)
{
	volatile char frame[32 * KIB];

	for (size_t i = sizeof(frame); i--;)
		frame[i] = (char)signal;
}

static void *stand_by(void *unused)
{
	pthread_barrier_wait(&barrier);
	pthread_barrier_wait(&barrier);
	raise(SIGUSR1);
	return unused;
}

static void start_threads(void)
{
	pthread_attr_t attributes;

	sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = use_stack, .sa_flags = SA_ONSTACK },
		  NULL);
	pthread_attr_init(&attributes);
	pthread_attr_setstacksize(&attributes, 64 * KIB);
	pthread_barrier_init(&barrier, NULL, THREADS + 1);
	for (int i = 0; i < THREADS; i++)
		pthread_create(&threads[i], &attributes, stand_by, NULL);
	pthread_barrier_wait(&barrier);
}

static void end_threads(void)
{
	pthread_barrier_wait(&barrier);
	for (int i = 0; i < THREADS; i++)
		join(threads[i]);
	work(NULL);
}

static bool can_map(size_t size)
{
	return mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
	       MAP_FAILED;
}

void locks_memory(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	long locked = 0;

	start_threads();
	SHOW(mlockall(MCL_CURRENT | MCL_FUTURE));
	for (char line[256]; fgets(line, sizeof(line), status);)
		sscanf(line, "VmLck: %ld", &locked);
	fclose(status);
	SHOW(locked < 8 * KIB);
	end_threads();
}

void limits_space(void)
{
	start_threads();
	set_limit(RLIMIT_AS, 32 * MIB);
	SHOW(can_map(24 * MIB));
	end_threads();
}

static void *do_nothing(void *unused)
{
	return unused;
}

static void *churn(void *unused)
{
	for (int i = 0; i < work_ms * 3; i++)
		join(start(do_nothing, NULL));
	return unused;
}

void limits_space_as_threads_start(void)
{
	for (int i = 0; i < 3; i++)
		threads[i] = start(churn, NULL);
	usleep(3000);
	set_limit(RLIMIT_AS, 1024 * MIB);
	for (int i = 0; i < 3; i++)
		join(threads[i]);
	work(NULL);
}

void limits_space_of_child(void)
{
	struct rlimit limit = { .rlim_cur = 32 * MIB, .rlim_max = 32 * MIB };

	start_threads();
	if (!fork()) {
		SHOW(prlimit(getpid(), RLIMIT_AS, &limit, NULL));
		SHOW(can_map(24 * MIB));
		become("maps_much");
	}
	wait(NULL);
	end_threads();
}

void maps_much(void)
{
	SHOW(can_map(24 * MIB));
	work(NULL);
}

void limits_data(void)
{
	set_limit(RLIMIT_DATA, 8 * MIB);
	start_threads();
	SHOW(can_map(6 * MIB));
	end_threads();
}

/* The count is of all the user's processes, so only root can start from none. */
void limits_signals(void)
{
	sigset_t set;
	int queued = 0;

	SHOW(setresuid(54321 + getpid(), 0, 0));
	start_threads();
	SHOW(syscall(SYS_setrlimit, RLIMIT_SIGPENDING, (long[]){ 8, 8 }));
	sigemptyset(&set);
	sigaddset(&set, SIGRTMIN);
	sigprocmask(SIG_BLOCK, &set, NULL);
	while (pthread_sigqueue(pthread_self(), SIGRTMIN, (union sigval){}) == 0)
		queued++;
	SHOW(queued);
	end_threads();
}

#define ALLOW(name)                                                                                \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1),                                     \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)
#define KILL(name)                                                                                 \
	BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##name, 0, 1),                                     \
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS)
#define LOAD_NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define PROGRAM(filter)                                                                            \
	(&(struct sock_fprog){ .len = sizeof(filter) / sizeof(*(filter)), .filter = (filter) })

static struct sock_fprog *allowing_little(void)
{
	static struct sock_filter filter[] = {
		LOAD_NUMBER,
		ALLOW(write),
		ALLOW(exit_group),
		ALLOW(exit),
		ALLOW(futex),
		ALLOW(madvise),
		ALLOW(clock_gettime),
		ALLOW(rt_sigprocmask),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
	};
	static struct sock_fprog program = { sizeof(filter) / sizeof(*filter), filter };

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	return &program;
}

static void forbid_the_agent(void)
{
	struct sock_filter filter[] = {
		LOAD_NUMBER,  KILL(timer_create), KILL(timer_settime),
		KILL(getpid), KILL(getppid),	  KILL(faccessat),
		KILL(prctl),  KILL(sigaltstack),  BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
	syscall(SYS_prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, PROGRAM(filter));
}

void filters(void)
{
	SHOW(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, allowing_little()));
	work(NULL);
}

static void *work_twice(void *unused)
{
	pthread_barrier_wait(&barrier);
	work(NULL);
	pthread_barrier_wait(&barrier);
	return work(unused);
}

void filters_all_threads(void)
{
	pthread_t thread;

	pthread_barrier_init(&barrier, NULL, 2);
	thread = start(work_twice, NULL);
	pthread_barrier_wait(&barrier);
	SHOW(syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC,
		     allowing_little()));
	pthread_barrier_wait(&barrier);
	SHOW(join(thread));
}

void filters_strictly(void)
{
	SHOW(prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT));
	for (volatile long i = 0; i < work_ms * 2000000L; i++)
		continue;
	syscall(SYS_exit, 0);
}

void filters_and_goes_on(void)
{
	forbid_the_agent();
	join(start(work, NULL));
	if (!fork())
		become("maps_much");
	wait(NULL);
}

static void filter_and_execute(void)
{
	forbid_the_agent();
	become("maps_much");
}

/* Neither runs the handlers of pthread_atfork(). */
void filters_bare_children(void)
{
	pid_t child = (pid_t)syscall(SYS_fork);

	if (!child)
		filter_and_execute();
	SHOW(await(child));
	child = vfork(); /* NOLINT(*.vfork) */
	if (!child)
		filter_and_execute(); /* NOLINT(*.Vfork) */
	SHOW(await(child));
	work(NULL);
}
