#include "recorder/sources/ptrace/adoption.h"

#include <errno.h>
#include <setjmp.h>
#include <sys/ptrace.h>
#include <sys/time.h>
#include <sys/wait.h>

#define THREAD_OPTIONS                                                                             \
	(PTRACE_O_TRACECLONE | PTRACE_O_TRACEEXEC | PTRACE_O_TRACEEXIT | PTRACE_O_TRACESYSGOOD)
#define PROCESS_OPTIONS (THREAD_OPTIONS | PTRACE_O_TRACEFORK | PTRACE_O_TRACEVFORK)
#define PATIENCE_US 50000

static sigjmp_buf escape;
static volatile sig_atomic_t is_seizing;

static void give_up(int signal)
{
	if (is_seizing)
		siglongjmp(escape, signal);
}

/*
 * Seizing waits for an exec in that process to end, and exec waits for us to hear of the end of the
 * threads that we have seized. The call is restarted after any handler, so an alarm jumps out.
 */
static void set_alarm(suseconds_t us)
{
	struct itimerval timer = { .it_value.tv_usec = us, .it_interval.tv_usec = us };
	struct sigaction action = { .sa_handler = give_up, .sa_flags = SA_RESTART | SA_NODEFER };
	sigset_t set;

	sigemptyset(&set);
	sigaddset(&set, SIGALRM);
	sigaction(SIGALRM, &action, NULL);
	sigprocmask(SIG_UNBLOCK, &set, NULL);
	setitimer(ITIMER_REAL, &timer, NULL);
}

static int seize(pid_t tid, long options)
{
	int error;

	if (sigsetjmp(escape, 0)) {
		is_seizing = false;
		return EAGAIN;
	}
	is_seizing = true;
	error = ptrace(PTRACE_SEIZE, tid, 0, options) ? errno : 0;
	is_seizing = false;
	return error;
}

bool thread_is_ours(pid_t tid)
{
	siginfo_t info;

	return waitid(P_PID, tid, &info, WEXITED | WNOHANG | WNOWAIT | __WALL) == 0;
}

static int sweep(struct tracees *tracees, struct adoption adoption, const struct indices *tids)
{
	long options =
		adoption.origin == ORIGIN_DEEP || target_is_part_of(tracees->target, adoption.pid) ?
			THREAD_OPTIONS :
			PROCESS_OPTIONS;
	int result = 0;

	vec_each (each, tids) {
		pid_t tid = (pid_t)*each;
		int error;

		if (tracees_find(tracees, tid))
			continue;
		error = seize(tid, options);
		if (error && !thread_is_ours(tid)) {
			if (error == EAGAIN)
				return error;
			/* One that has ended is refused too, and by now an exec may have its id. */
			if (!task_state((struct task){ .pid = adoption.pid, .tid = tid }))
				continue;
			if ((error = seize(tid, options)))
				return error;
		}
		if (!tracees_add(tracees, tid, adoption.origin))
			return ENOMEM;
		/* It may have started another since the list was made. */
		if (!error)
			result = EAGAIN;
	}
	return result ?: map_get(&tracees->spaces, adoption.pid, 0) ? 0 : ESRCH;
}

int adoption_sweep(struct tracees *tracees, struct adoption adoption)
{
	AUTO_VEC struct indices tids = {};
	int error;

	if (!proc_list(path_printf("/proc/%d/task", adoption.pid), &tids) ||
	    (!tids.len && !vec_push(&tids, adoption.pid)))
		return ENOMEM;
	set_alarm(PATIENCE_US);
	error = sweep(tracees, adoption, &tids);
	set_alarm(0);
	if (!error)
		tracees_readopt(tracees, adoption.pid, adoption.origin, adoption.loose_bytes,
				adoption.reach);
	return error;
}

int adoption_seize_spawner(pid_t tid)
{
	int error;

	set_alarm(PATIENCE_US);
	error = seize(tid, PROCESS_OPTIONS);
	set_alarm(0);
	return error;
}
