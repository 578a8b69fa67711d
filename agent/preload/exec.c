/*
 * Passes the invitation on to each program that is executed. libc's functions call one another
 * directly, so each needs a wrapper. All of this may run after vfork, on the parent's memory.
 */
#include <alloca.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>

#include "agent/preload/apart.h"
#include "agent/preload/objects.h"
#include "agent/preload/sampler.h"
#include "agent/preload/signals.h"

#define MOST_ON_STACK (2 * KIB)

/* A call of one of libc's functions, with any environment. It returns 0 or an errno. */
struct exec_call {
	int (*make)(const struct exec_call *call, char *const *environment);
	struct execution what;
	char *const *argv;
	int flags;
	/* For those that start a child. */
	pid_t *child;
	const posix_spawn_file_actions_t *actions;
	const posix_spawnattr_t *attributes;
};

/* The thread's own stack may be small, and the lower half of its signal stack is idle. */
static size_t spare_size(void)
{
	return this_thread.signal_stack.ss_size / 2;
}

static int make_invited(const struct exec_call *call, const struct program *program,
			uint64_t cpu_ns)
{
	struct invitation invitation = session.invitation;
	char *const *environment = call->what.environment;
	size_t size = invitation_size(&invitation, program, environment);
	void *room = size > MOST_ON_STACK && size <= spare_size() ? this_thread.signal_stack.ss_sp :
								    alloca(size);
	int error;

	invitation.fields[INVITATION_CPU_NS] = cpu_ns;
	error = call->make(call, invitation_extend(&invitation, program, environment, room));
	return error == E2BIG ? call->make(call, environment) : error;
}

/* Else the call is to fail with EFAULT. */
static bool can_read(const struct execution *what)
{
	struct guarded_memory guarded;
	const char *text = what->path;
	char first;

	guarded_memory_init(&guarded);
	for (char *const *entry = what->environment;
	     guarded.memory.read(&guarded.memory, (uintptr_t)text, &first, 1); entry++) {
		if (entry &&
		    !guarded.memory.read(&guarded.memory, (uintptr_t)entry, &text, sizeof(text)))
			return false;
		if (!entry || !text)
			return true;
	}
	return false;
}

struct inspection {
	struct execution what;
	struct program program;
};

static void run_inspection(void *context)
{
	struct inspection *inspection = context;

	inspection->program = program_inspect(&session.invitation, inspection->what);
}

static struct program inspect(const struct exec_call *call, uint32_t pid)
{
	struct inspection inspection = { .what = call->what };

	if (!session_is_wanted(pid) || !can_read(&call->what))
		return inspection.program;
	if (session.has_threads && pid == session.pid && call->what.directory == AT_FDCWD &&
	    spare_size())
		run_apart(run_inspection, &inspection,
			  (char *)this_thread.signal_stack.ss_sp + spare_size());
	else
		run_inspection(&inspection);
	return inspection.program;
}

static int execute(const struct exec_call *call)
{
	uint32_t pid = session_has_left() ? 0 : sys(getpid);
	struct program program = inspect(call, pid);
	bool has_timer = pid == session.pid && this_thread.has_timer;
	int error;

	if (program.verdict == PROGRAM_FOREIGN)
		session_hand_over(AGENT_HAND_OVER);
	/* Under gVisor a signal that comes during the call would outlast its handler. */
	if (has_timer)
		sampler_run(false);
	signals_cross_exec(true);
	if (program.verdict == PROGRAM_INVITED)
		error = make_invited(call, &program,
				     has_timer ? sys_clock(CLOCK_THREAD_CPUTIME_ID) : 0);
	else
		error = call->make(call, call->what.environment);
	signals_cross_exec(false);
	if (has_timer)
		sampler_run(true);
	return (int)sys_result(-error);
}

static int make_execve(const struct exec_call *call, char *const *environment)
{
	(call->what.searches ? NEXT(execvpe) : NEXT(execve))(call->what.path, call->argv,
							     environment);
	return errno;
}

static int execute_path(const char *path, bool searches, char *const *argv,
			char *const *environment)
{
	return execute(&(struct exec_call){ .make = make_execve,
					    .what = { .directory = AT_FDCWD,
						      .path = path,
						      .searches = searches,
						      .environment = environment },
					    .argv = argv });
}

WRAPPER int execve(const char *path, char *const argv[], char *const environment[])
{
	return execute_path(path, false, argv, environment);
}

WRAPPER int execv(const char *path, char *const argv[])
{
	return execute_path(path, false, argv, environ);
}

WRAPPER int execvpe(const char *name, char *const argv[], char *const environment[])
{
	return execute_path(name, true, argv, environment);
}

WRAPPER int execvp(const char *name, char *const argv[])
{
	return execute_path(name, true, argv, environ);
}

static int execute_list(const char *path, bool searches, bool has_environment, const char *first,
			va_list *rest)
{
	size_t count = 1;
	va_list copy;
	char **argv;

	va_copy(copy, *rest);
	while (va_arg(copy, char *))
		count++;
	va_end(copy);
	argv = alloca((count + 1) * sizeof(*argv));
	argv[0] = (char *)first;
	for (size_t i = 1; i <= count; i++)
		argv[i] = va_arg(*rest, char *);
	return execute_path(path, searches, argv,
			    has_environment ? va_arg(*rest, char **) : environ);
}

#define LIST_WRAPPER(name, searches, has_environment)                                              \
	WRAPPER int name(const char *path, const char *first, ...)                                 \
	{                                                                                          \
		va_list rest;                                                                      \
		int result;                                                                        \
                                                                                                   \
		va_start(rest, first);                                                             \
		result = execute_list(path, searches, has_environment, first, &rest);              \
		va_end(rest);                                                                      \
		return result;                                                                     \
	}

LIST_WRAPPER(execl, false, false)
LIST_WRAPPER(execlp, true, false)
LIST_WRAPPER(execle, false, true)

static int make_execveat(const struct exec_call *call, char *const *environment)
{
	return (int)-sys(execveat, call->what.directory, call->what.path, call->argv, environment,
			 call->flags);
}

WRAPPER int execveat(int directory, const char *path, char *const argv[], char *const environment[],
		     int flags)
{
	return execute(&(struct exec_call){
		.make = make_execveat,
		.what = { .directory = directory, .path = path, .environment = environment },
		.argv = argv,
		.flags = flags });
}

static int make_fexecve(const struct exec_call *call, char *const *environment)
{
	NEXT(fexecve)(call->what.directory, call->argv, environment);
	return errno;
}

WRAPPER int fexecve(int fd, char *const argv[], char *const environment[])
{
	return execute(&(struct exec_call){
		.make = make_fexecve,
		.what = { .directory = fd, .path = "", .environment = environment },
		.argv = argv });
}

static int spawn(const struct exec_call *call)
{
	struct program program = inspect(call, session.pid);

	if (program.verdict == PROGRAM_FOREIGN)
		session_hand_over(AGENT_HAND_OVER_CHILD);
	return program.verdict == PROGRAM_INVITED ? make_invited(call, &program, 0) :
						    call->make(call, call->what.environment);
}

static int make_spawn(const struct exec_call *call, char *const *environment)
{
	return (call->what.searches ? NEXT(posix_spawnp) : NEXT(posix_spawn))(
		call->child, call->what.path, call->actions, call->attributes, call->argv,
		environment);
}

#define SPAWN_WRAPPER(name, in_path)                                                               \
	WRAPPER int name(pid_t *child, const char *path,                                           \
			 const posix_spawn_file_actions_t *actions,                                \
			 const posix_spawnattr_t *attributes, char *const argv[],                  \
			 char *const environment[])                                                \
	{                                                                                          \
		return spawn(&(struct exec_call){ .make = make_spawn,                              \
						  .what = { .directory = AT_FDCWD,                 \
							    .path = path,                          \
							    .searches = (in_path),                 \
							    .environment = environment },          \
						  .argv = argv,                                    \
						  .child = child,                                  \
						  .actions = actions,                              \
						  .attributes = attributes });                     \
	}

SPAWN_WRAPPER(posix_spawn, false)
SPAWN_WRAPPER(posix_spawnp, true)
