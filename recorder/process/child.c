#include "recorder/process/child.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#define STATUS_CANNOT_RUN 126
#define STATUS_NOT_FOUND 127

/* glibc takes this signal when the first thread starts, and its sigaction() refuses to touch it. */
#define SIGNAL_SETXID 33

static bool setxid_action(bool makes_ignored)
{
	/* The kernel's struct sigaction, which starts with the handler. */
	const uintptr_t ignored[4] = { (uintptr_t)SIG_IGN };
	uintptr_t before[4] = {};

	syscall(SYS_rt_sigaction, SIGNAL_SETXID, makes_ignored ? ignored : NULL, before, NSIG / 8);
	return *before == *ignored;
}

bool supervisor_start(struct supervisor *supervisor, struct error *err)
{
	static const int taken[] = { SIGCHLD, SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGUSR1, SIGUSR2 };
	struct rlimit files;
	sigset_t set;

	*supervisor = (struct supervisor){ .ignores_setxid = setxid_action(false) };
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(taken); i++)
		sigaddset(&set, taken[i]);
	supervisor->signal_fd = signalfd(-1, &set, SFD_CLOEXEC | SFD_NONBLOCK);
	if (supervisor->signal_fd < 0)
		return fail_errno(err, "cannot watch for signals");
	/* A write that fails should be an error, and not our end. */
	sigaddset(&set, SIGPIPE);
	sigaddset(&set, SIGXFSZ);
	sigprocmask(SIG_BLOCK, &set, &supervisor->mask);
	/* If this were ignored, the kernel would reap the command, and its status be lost. */
	sigaction(SIGCHLD, &(struct sigaction){ .sa_handler = SIG_DFL }, &supervisor->on_child);
	getrlimit(RLIMIT_NOFILE, &supervisor->files);
	files = (struct rlimit){ .rlim_cur = supervisor->files.rlim_max,
				 .rlim_max = supervisor->files.rlim_max };
	setrlimit(RLIMIT_NOFILE, &files);
	return true;
}

void supervisor_hurry(void)
{
	/* The kernel's struct sched_attr. The flag keeps children and threads from inheriting. */
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t slice_ns, deadline, period;
	} attr = { .size = sizeof(attr),
		   .policy = SCHED_OTHER,
		   .flags = 1,
		   .nice = -20,
		   .slice_ns = 100000 };

	if (sched_getscheduler(0) != SCHED_OTHER || getpriority(PRIO_PROCESS, 0) != 0 ||
	    syscall(SYS_sched_setattr, 0, &attr, 0) == 0)
		return;
	/* Anyone may ask for a short slice, which since Linux 6.12 means being run sooner. */
	attr.nice = 0;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static _Noreturn void become_command(const struct supervisor *supervisor,
				     const struct launch *launch, int gate)
{
	char go;
	int error;

	/* Under Yama the tracer, which is a sibling, needs leave. Once it is attached it does not.
	 */
	prctl(PR_SET_PTRACER, getppid());
	if (send(gate, "", 1, MSG_NOSIGNAL) != 1 || TEMP_FAILURE_RETRY(read(gate, &go, 1)) != 1)
		_exit(STATUS_CANNOT_RUN);
	prctl(PR_SET_PTRACER, 0);
	if (launch->inherited_fd >= 0)
		fcntl(launch->inherited_fd, F_SETFD, 0);
	if (launch->output == OUTPUT_TO_STDERR)
		dup2(STDERR_FILENO, STDOUT_FILENO);
	setrlimit(RLIMIT_NOFILE, &supervisor->files);
	sigaction(SIGCHLD, &supervisor->on_child, NULL);
	setxid_action(supervisor->ignores_setxid);
	sigprocmask(SIG_SETMASK, &supervisor->mask, NULL);
	execvpe(launch->argv[0], launch->argv, launch->environment);
	error = errno;
	send(gate, &error, sizeof(error), MSG_NOSIGNAL);
	_exit(error == ENOENT ? STATUS_NOT_FOUND : STATUS_CANNOT_RUN);
}

bool child_fork(struct child *child, struct supervisor *supervisor, const struct launch *launch,
		struct error *err)
{
	int gate[2];
	char ready;
	pid_t pid;

	*child = (struct child){ .supervisor = supervisor, .gate = -1 };
	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, gate) != 0)
		return fail_errno(err, "cannot start the command");
	pid = fork();
	if (pid == 0) {
		close(gate[0]);
		become_command(supervisor, launch, gate[1]);
	}
	if (pid < 0)
		error_set_errno(err, "cannot start the command");
	close(gate[1]);
	child->gate = gate[0];
	child->pid = MAX(pid, 0);
	if (pid > 0)
		TEMP_FAILURE_RETRY(read(child->gate, &ready, 1));
	return pid > 0;
}

bool child_release(struct child *child)
{
	int error = 0;

	if (send(child->gate, "", 1, MSG_NOSIGNAL) != 1 ||
	    TEMP_FAILURE_RETRY(read(child->gate, &error, sizeof(error))) != sizeof(error))
		return true;
	child_wait(child);
	errno = error;
	return false;
}

/* As under nohup. A signal that is blocked is delivered to us all the same. */
static bool is_ignored(int signal)
{
	struct sigaction action;

	return sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

/* True if it is for the command too. */
static bool note_signal(struct supervisor *supervisor, int signal)
{
	if (signal == SIGUSR2 && supervisor->keeps_request) {
		supervisor->has_request = true;
		return false;
	}
	if (signal != SIGCHLD && signal != SIGUSR1 && signal != SIGUSR2 && !is_ignored(signal))
		supervisor->interruption = signal;
	return signal != SIGCHLD;
}

void supervisor_keep_request(struct supervisor *supervisor)
{
	supervisor->keeps_request = true;
}

bool supervisor_take_request(struct supervisor *supervisor)
{
	bool had = supervisor->has_request;

	supervisor->has_request = false;
	return had;
}

/* A script's background job has SIGINT ignored, and yet that is how the script will end it. */
bool supervisor_poll(struct supervisor *supervisor)
{
	struct signalfd_siginfo info;

	while (read(supervisor->signal_fd, &info, sizeof(info)) > 0)
		if (note_signal(supervisor, (int)info.ssi_signo) && info.ssi_signo == SIGINT)
			supervisor->interruption = SIGINT;
	return supervisor->interruption;
}

static void take_signal(struct child *child, const struct signalfd_siginfo *info)
{
	int signal = (int)info->ssi_signo;

	if (!note_signal(child->supervisor, signal))
		return;
	/* What the terminal sends reaches the command by itself, and it should not come twice. */
	if (info->ssi_code <= 0 ? (pid_t)info->ssi_pid != child->pid :
				  signal == SIGHUP && getsid(0) == getpid())
		kill(child->pid, signal);
}

bool child_poll(struct child *child)
{
	struct signalfd_siginfo info;
	bool any = false;
	int status;

	while (child->pid && read(child->supervisor->signal_fd, &info, sizeof(info)) > 0) {
		take_signal(child, &info);
		any = true;
	}
	if (any && wait4(child->pid, &status, WNOHANG, &child->usage) == child->pid) {
		child->status = WIFSIGNALED(status) ? STATUS_SIGNALED + WTERMSIG(status) :
						      WEXITSTATUS(status);
		child->pid = 0;
	}
	return !child->pid;
}

void child_wait(struct child *child)
{
	close_fd(&child->gate);
	while (!child_poll(child))
		poll(&(struct pollfd){ .fd = child->supervisor->signal_fd, .events = POLLIN }, 1,
		     -1);
}
