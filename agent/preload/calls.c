/* Watches for the calls after which the agent would be in a program's way. */
#include <fcntl.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>

#include "agent/preload/objects.h"
#include "agent/preload/signals.h"

/* libc's take any number of arguments. These name them all, and so can end in a jump. */
#define DECLARE(name, ...) WRAPPER long wrap_##name(__VA_ARGS__) __asm__(#name)
DECLARE(prctl, long option, long a, long b, long c, long d);
DECLARE(ptrace, long request, long pid, long address, long data);
DECLARE(syscall, long number, long a, long b, long c, long d, long e, long f);

/* A filter may kill for any call of ours. libseccomp first makes calls that are meant to fail. */
static void mind_seccomp(bool is_strict, long filter)
{
	if ((is_strict || filter) && !session.is_confined)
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
	if (!session.memory || !session.is_invited)
		return;
	if (request == PTRACE_TRACEME)
		agent_dismiss(session.memory, sys(getpid));
	else if (request == PTRACE_ATTACH || request == PTRACE_SEIZE)
		agent_dismiss(session.memory, pid);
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
