/*
 * system() and popen() start their shell through libc's own posix_spawn(), with `environ`. The
 * first is done over again here, with the agent's. The second has a stream that only libc can make.
 */
#include <alloca.h>
#include <fcntl.h>
#include <paths.h>
#include <pthread.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>

#include "agent/preload/objects.h"

#define STATUS_NOT_RUN 127

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The terminal's signals are ignored while any thread is in system(). */
static const int ignored[] = { SIGINT, SIGQUIT };
static struct sigaction saved[ARRAY_SIZE(ignored)];
static unsigned callers;

static int wait_for(pid_t child)
{
	int status;

	return TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child ? status : -1;
}

/* Gives those that the child is not to ignore. */
static sigset_t ignore_signals(void)
{
	sigset_t heeded;

	sigemptyset(&heeded);
	pthread_mutex_lock(&lock);
	for (size_t i = 0; i < ARRAY_SIZE(ignored); i++) {
		if (!callers)
			sigaction(ignored[i], &(struct sigaction){ .sa_handler = SIG_IGN },
				  &saved[i]);
		if (saved[i].sa_handler != SIG_IGN)
			sigaddset(&heeded, ignored[i]);
	}
	callers++;
	pthread_mutex_unlock(&lock);
	return heeded;
}

static void heed_signals(void)
{
	pthread_mutex_lock(&lock);
	callers--;
	for (size_t i = 0; !callers && i < ARRAY_SIZE(ignored); i++)
		sigaction(ignored[i], &saved[i], NULL);
	pthread_mutex_unlock(&lock);
}

static void cancel_shell(void *child)
{
	kill(*(pid_t *)child, SIGKILL);
	wait_for(*(pid_t *)child);
	heed_signals();
}

static int await_shell(pid_t child)
{
	volatile int status;

	pthread_cleanup_push(cancel_shell, &child);
	status = wait_for(child);
	pthread_cleanup_pop(false);
	return status;
}

WRAPPER int system(const char *command)
{
	posix_spawnattr_t attributes;
	sigset_t heeded, blocked, mask;
	int error, status;
	pid_t child;

	if (!command || !session_is_wanted(session.pid))
		return NEXT(system)(command);
	heeded = ignore_signals();
	sigemptyset(&blocked);
	sigaddset(&blocked, SIGCHLD);
	pthread_sigmask(SIG_BLOCK, &blocked, &mask);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setsigmask(&attributes, &mask);
	posix_spawnattr_setsigdefault(&attributes, &heeded);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF | POSIX_SPAWN_SETSIGMASK);
	error = posix_spawn(&child, _PATH_BSHELL, NULL, &attributes,
			    (char *[]){ "sh", "-c", (char *)command, NULL }, environ);
	status = error ? W_EXITCODE(STATUS_NOT_RUN, 0) : await_shell(child);
	heed_signals();
	pthread_sigmask(SIG_SETMASK, &mask, NULL);
	if (error)
		errno = error;
	return status;
}

/* `environ` is not changed under the eyes of other threads. The recorder finds such a shell later.
 */
WRAPPER FILE *popen(const char *command, const char *mode)
{
	struct execution shell = { .directory = AT_FDCWD,
				   .path = _PATH_BSHELL,
				   .environment = environ };
	struct invitation invitation = session.invitation;
	struct program program = {};
	FILE *stream;

	if (!session.has_threads && session_is_wanted(session.pid))
		program = program_inspect(&invitation, shell);
	if (program.verdict != PROGRAM_INVITED)
		return NEXT(popen)(command, mode);
	environ = invitation_extend(&invitation, &program, environ,
				    alloca(invitation_size(&invitation, &program, environ)));
	stream = NEXT(popen)(command, mode);
	environ = (char **)shell.environment;
	return stream;
}
