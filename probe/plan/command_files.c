#include "probe/plan/command_files.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>

#include "probe/site.h"

/* As many as the kernel follows. */
#define MOST_INTERPRETERS 4

struct path command_locate(const char *name)
{
	if (strchr(name, '/'))
		return path_printf("%s", name);
	for (const char *at = getenv("PATH") ?: "/bin:/usr/bin"; at;) {
		int len = (int)strcspn(at, ":");
		struct path path = path_printf("%.*s/%s", len ?: 1, len ? at : ".", name);
		struct stat status;

		if (access(path.text, X_OK) == 0 && stat(path.text, &status) == 0 &&
		    S_ISREG(status.st_mode))
			return path;
		at = at[len] ? at + len + 1 : NULL;
	}
	return (struct path){ .text = "" };
}

/* Replaces the path of a script by that of its interpreter, looking through env(1). */
static bool follow_script(struct path *path)
{
	AUTO_CLOSE int fd = open_regular(path->text);
	char head[256] = "", *word, *rest;

	if (fd < 0 || read_full(fd, head, sizeof(head) - 1) < 2 || !starts_with(head, "#!"))
		return false;
	head[strcspn(head, "\n")] = '\0';
	word = strtok_r(head + 2, " \t", &rest);
	if (word && streq(path_base(word), "env"))
		while ((word = strtok_r(NULL, " \t", &rest)) && (*word == '-' || strchr(word, '=')))
			continue;
	if (word)
		*path = command_locate(word);
	return word;
}

static struct path dynamic_linker(const char *program)
{
	AUTO(probed_file_close) struct probed_file file;
	struct path path = { .text = "" };
	struct error ignored;
	GElf_Phdr segment;

	if (probed_file_open(&file, program, &ignored) &&
	    elf_segment(&file.elf, PT_INTERP, &segment) && segment.p_filesz < sizeof(path.text))
		read_at(file.fd, path.text, segment.p_filesz, segment.p_offset);
	return path;
}

/* A program may name anything as its interpreter, which would then be run one time too many. */
static bool is_trusted_linker(const char *path)
{
	struct stat status;
	struct path real;

	if (!realpath(path, real.text) || stat(real.text, &status) != 0)
		return false;
	return (status.st_uid == 0 || status.st_uid == geteuid()) &&
	       fnmatch("ld*.so*", path_base(path), 0) == 0 &&
	       (fnmatch("ld*.so*", path_base(real.text), 0) == 0 ||
		streq(path_base(real.text), "libc.so")); /* musl's */
}

/* Only the linker knows its own rules. With --list it runs none of the program. */
static void ask_linker(const char *linker, const char *program, struct buffer *answer)
{
	char *const argv[] = { (char *)linker, "--list", (char *)program, NULL };
	AUTO_CLOSE int scratch = open_scratch();
	AUTO(posix_spawn_file_actions_destroy) posix_spawn_file_actions_t actions;
	AUTO(posix_spawnattr_destroy) posix_spawnattr_t attributes;
	sigset_t none;
	pid_t pid;

	posix_spawn_file_actions_init(&actions);
	posix_spawnattr_init(&attributes);
	/* Ctrl-C must reach it, should it wait for a library that is a FIFO. */
	sigemptyset(&none);
	posix_spawnattr_setsigmask(&attributes, &none);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
	if (scratch >= 0 && !posix_spawn_file_actions_adddup2(&actions, scratch, STDOUT_FILENO) &&
	    !posix_spawn_file_actions_adddup2(&actions, scratch, STDERR_FILENO) &&
	    posix_spawn(&pid, linker, &actions, &attributes, argv, environ) == 0 &&
	    waitpid(pid, NULL, 0) == pid)
		read_file(path_of_fd(scratch).text, answer);
}

static bool add_path(const char *path, struct arena *arena, struct strings *out)
{
	struct path real;
	const char *kept;

	return !realpath(path, real.text) ||
	       ((kept = arena_string(arena, real.text)) && vec_push(out, kept));
}

bool command_files(const char *name, struct arena *arena, struct strings *out)
{
	AUTO(buffer_free) struct buffer answer = {};
	struct path program = command_locate(name), linker;
	size_t first = out->len;

	for (unsigned i = 0; i < MOST_INTERPRETERS && follow_script(&program);)
		i++;
	if (!add_path(program.text, arena, out))
		return false;
	linker = dynamic_linker(program.text);
	/* The linker does run a program's auditors, so ask only of one that is about to run. */
	if (out->len > first && access(program.text, X_OK) == 0 && is_trusted_linker(linker.text))
		ask_linker(linker.text, out->at[first], &answer);
	/* A line is "NAME => PATH (ADDRESS)" or "PATH (ADDRESS)". */
	for (char *rest = answer.len ? (char *)answer.at : NULL; rest;) {
		char *line = strsep(&rest, "\n"), *arrow = strstr(line, " => "),
		     *end = strstr(line, " (0x");

		line = arrow ? arrow + strlen(" => ") : line + strspn(line, "\t");
		if (end)
			*end = '\0';
		if (end && strchr(line, '/') && !add_path(line, arena, out))
			return false;
	}
	return true;
}
