/* Watches for the calls after which the agent would be in a program's way. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/resource.h>
#include <sys/time.h>

#include "agent/preload/heap_journal.h"
#include "agent/preload/objects.h"
#include "agent/preload/signals.h"

/* libc's take any number of arguments. These name them all, and so can end in a jump. */
#define DECLARE(name, ...) WRAPPER long wrap_##name(__VA_ARGS__) __asm__(#name)
DECLARE(prctl, long option, long a, long b, long c, long d);
DECLARE(ptrace, long request, long pid, long address, long data);
DECLARE(syscall, long number, long a, long b, long c, long d, long e, long f);
/* Large files are on, so to the compiler these are the two with 64. Programs call either. */
DECLARE(setrlimit, long resource, long limit) __attribute__((alias("setrlimit64")));
DECLARE(prlimit, long pid, long resource, long limit, long old) __attribute__((alias("prlimit64")));
DECLARE(setrlimit64, long resource, long limit);
DECLARE(prlimit64, long pid, long resource, long limit, long old);

/* A filter may kill for any call of ours. libseccomp first makes calls that are meant to fail. */
static void mind_seccomp(bool is_strict, long filter)
{
	if (is_strict || filter)
		signals_give_up();
}

static void mind_prctl(int option, long mode, long filter)
{
	if (option == PR_SET_SECCOMP)
		mind_seccomp(mode == SECCOMP_MODE_STRICT, filter);
}

/* A debugger would stop for our signals, and must not find that ptrace is taken. */
static void mind_ptrace(int request, pid_t pid)
{
	if (!session.samples_time || !session.is_invited || session_has_left())
		return;
	if (request == PTRACE_TRACEME)
		agent_dismiss(session.memory, sys(getpid));
	else if (request == PTRACE_ATTACH || request == PTRACE_SEIZE)
		agent_dismiss(session.memory, pid);
}

/* The first word of an argument, unless the call is to fail for it or the agent is idle. */
static bool peek(long address, uint64_t *word)
{
	return session.memory && !session_has_left() && is_readable(address) &&
	       is_readable(address + sizeof(*word) - 1) &&
	       memcpy(word, pointer_to(address), sizeof(*word));
}

static void mind_limit(pid_t pid, int resource, long limit)
{
	uint64_t soft;

	if ((resource != RLIMIT_AS && (resource != RLIMIT_SIGPENDING || !session.samples_time)) ||
	    !peek(limit, &soft) ||
	    soft >= (resource == RLIMIT_AS ? RLIM_INFINITY : FEWEST_PENDING_SIGNALS) ||
	    (pid && pid != sys(getpid)))
		return;
	if (resource == RLIMIT_AS && session.follows_heap)
		journal_shrink();
	else
		signals_give_up();
}

/* Our signal would be pending, for sigwait() to take or ppoll() to be broken by. */
static void mind_mask(int how, long set)
{
	uint64_t mask;

	if (session.samples_time && (how == SIG_BLOCK || how == SIG_SETMASK) && peek(set, &mask) &&
	    (mask & SIGNAL_BIT(AGENT_SIGNAL)))
		signals_give_up();
}

/*
 * A timer of the process's CPU time fires on the same tick as ours. Our handler comes first and
 * blocks its signal, which the kernel then gives to another thread.
 */
static void mind_cpu_timer(void)
{
	session.has_cpu_timer = true;
	if (session.has_threads && session.samples_time)
		signals_give_up();
}

WRAPPER int setitimer(__itimer_which_t which, const struct itimerval *timer, struct itimerval *old)
{
	int result = NEXT(setitimer)(which, timer, old);

	if (!result && which != ITIMER_REAL && timer && timerisset(&timer->it_value))
		mind_cpu_timer();
	return result;
}

WRAPPER int timer_create(clockid_t clock, struct sigevent *event, timer_t *timer)
{
	if (clock == CLOCK_PROCESS_CPUTIME_ID && (!event || event->sigev_notify == SIGEV_SIGNAL))
		mind_cpu_timer();
	return NEXT(timer_create)(clock, event, timer);
}

WRAPPER int mlockall(int flags)
{
	if (session.memory)
		signals_give_up();
	return NEXT(mlockall)(flags);
}

long wrap_setrlimit64(long resource, long limit)
{
	mind_limit(0, (int)resource, limit);
	return NEXT(setrlimit64)((int)resource, pointer_to(limit));
}

long wrap_prlimit64(long pid, long resource, long limit, long old)
{
	mind_limit((pid_t)pid, (int)resource, limit);
	return NEXT(prlimit64)((pid_t)pid, (int)resource, pointer_to(limit), pointer_to(old));
}

long wrap_prctl(long option, long a, long b, long c, long d)
{
	mind_prctl((int)option, a, b);
	return NEXT(prctl)((int)option, a, b, c, d);
}

long wrap_ptrace(long request, long pid, long address, long data)
{
	mind_ptrace((int)request, (pid_t)pid);
	return NEXT(ptrace)((int)request, pid, address, data);
}

long wrap_syscall(long number, long a, long b, long c, long d, long e, long f)
{
	switch (number) {
	case SYS_seccomp:
		mind_seccomp((int)a == SECCOMP_SET_MODE_STRICT && !(int)b,
			     (int)a == SECCOMP_SET_MODE_FILTER ? c : 0);
		break;
	case SYS_prctl:
		mind_prctl((int)a, b, c);
		break;
	case SYS_ptrace:
		mind_ptrace((int)a, (pid_t)b);
		break;
	case SYS_setrlimit:
		mind_limit(0, (int)a, b);
		break;
	case SYS_prlimit64:
		mind_limit((pid_t)a, (int)b, c);
		break;
	case SYS_rt_sigprocmask:
		mind_mask((int)a, b);
		break;
	case SYS_mlockall:
		return mlockall((int)a);
	case SYS_execve:
		return execve(pointer_to(a), pointer_to(b), pointer_to(c));
	case SYS_execveat:
		return execveat((int)a, pointer_to(b), pointer_to(c), pointer_to(d), (int)e);
	case SYS_sigaltstack:
		return sys_result(signal_stack_swap(pointer_to(a), pointer_to(b)));
	case SYS_rt_sigaction:
		if ((int)a == AGENT_SIGNAL && signals_swap_action(pointer_to(b), pointer_to(c)))
			return 0;
		break;
	default:
		break;
	}
	return NEXT(syscall)(number, a, b, c, d, e, f);
}
