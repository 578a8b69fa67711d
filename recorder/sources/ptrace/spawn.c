#include "recorder/sources/ptrace/spawn.h"

#include <errno.h>
#include <spawn.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "agent/invitation.h"
#include "base/io.h"

enum {
	REQUEST_FD,
	MESSAGE_FD,
	MEMORY_FD = 3
};

/*
 * The start of the memory that both share. The target's ids follow, then the agent's path, and the
 * words of the launched command up to the end.
 */
struct tracer_memory {
	atomic_bool is_behind;
	struct tracer_settings settings; /* of whose pointers only the truth holds */
	struct invitation invitation;
	size_t pids, tids;
};

static bool write_memory(int fd, const struct tracer_settings *settings)
{
	const struct indices *pids = &settings->target->pids, *tids = &settings->target->tids;
	struct tracer_memory memory = { .settings = *settings,
					.invitation.library = "",
					.pids = pids->len,
					.tids = tids->len };
	bool done;

	if (settings->invitation)
		memory.invitation = *settings->invitation;
	done = write_all(fd, &memory, sizeof(memory)) &&
	       write_all(fd, pids->at, pids->len * sizeof(*pids->at)) &&
	       write_all(fd, tids->at, tids->len * sizeof(*tids->at)) &&
	       write_all(fd, memory.invitation.library, strlen(memory.invitation.library) + 1);
	for (char *const *word = settings->sampler.arguments.launched; word && *word; word++)
		done = done && write_all(fd, *word, strlen(*word) + 1);
	return done;
}

/* NULL if there are none. */
static char *const *split_words(char *at, const char *end)
{
	VEC(char *) words = {};

	for (; at < end; at += strlen(at) + 1)
		if (!vec_push(&words, at))
			_exit(1);
	if (words.len && !vec_push(&words, NULL))
		_exit(1);
	return words.at;
}

pid_t tracer_spawn(struct tracer_settings *settings, int request_fd, int message_fd)
{
	AUTO_CLOSE int fd = memfd_create(TRACER_NAME, MFD_CLOEXEC);
	struct path program = path_of_program();
	char name[] = TRACER_NAME, rename[] = "--argv0";
	char *argv[] = { name, rename, name, program.text, NULL };
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	void *shared;
	pid_t pid = -1;

	if (fd < 0 || !write_memory(fd, settings))
		return -1;
	shared = mmap(NULL, sizeof(atomic_bool), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
	if (shared == MAP_FAILED)
		return -1;
	settings->is_behind = shared;
	/* The rest is for the loader, if that is what we were started as. */
	if (getauxval(AT_BASE) || !*program.text ||
	    path_is_same_file(program.text, "/proc/self/exe"))
		argv[1] = NULL;
	posix_spawnattr_init(&attributes);
	/* Out of the reach of the terminal's signals. */
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
	posix_spawn_file_actions_init(&actions);
	errno = posix_spawn_file_actions_adddup2(&actions, request_fd, REQUEST_FD);
	errno = errno ?: posix_spawn_file_actions_adddup2(&actions, message_fd, MESSAGE_FD);
	errno = errno ?: posix_spawn_file_actions_adddup2(&actions, fd, MEMORY_FD);
	errno = errno ?: posix_spawn(&pid, "/proc/self/exe", &actions, &attributes, argv, environ);
	posix_spawn_file_actions_destroy(&actions);
	posix_spawnattr_destroy(&attributes);
	return pid;
}

_Noreturn void tracer_main(void)
{
	struct record_target target = {};
	struct tracer_memory *memory;
	struct stat status = {};

	fstat(MEMORY_FD, &status);
	memory = mmap(NULL, status.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, MEMORY_FD, 0);
	if (memory == MAP_FAILED)
		_exit(1);
	close_all_but(REQUEST_FD, MESSAGE_FD);
	target.pids = (struct indices){ .at = (void *)(memory + 1), .len = memory->pids };
	target.tids = (struct indices){ .at = target.pids.at + memory->pids, .len = memory->tids };
	memory->invitation.library = (const char *)(target.tids.at + memory->tids);
	memory->settings.sampler.arguments.launched = split_words(
		strchr(memory->invitation.library, '\0') + 1, (char *)memory + status.st_size);
	memory->settings.target = &target;
	memory->settings.is_behind = &memory->is_behind;
	if (memory->settings.invitation)
		memory->settings.invitation = &memory->invitation;
	tracer_run(&memory->settings, REQUEST_FD, MESSAGE_FD);
}
