/*
 * `tr`: runs trtool for our commands, and for anything else the tr that scripts expect. It stands
 * in front of a tool that everything uses, so it links nothing but libc.
 */
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/stat.h>

#include "base/util.h"
#include "cli/commands/names.h"

/* How `make install` and we know a copy of this program. Linkers put notes first in a file. */
#define MARK "trtool front door"
#define MARK_WITHIN (16 * KIB)
#define SYSTEM_PATH "/usr/bin:/bin"
#define WORD(name) #name,

__attribute__((section(".note.tr"), used, aligned(4))) static const struct {
	uint32_t name_size, size, type;
	char name[roundup(sizeof(MARK), 4)];
} note = { .name_size = sizeof(MARK), .name = MARK };

static bool is_front_door(const char *path)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
	char head[MARK_WITHIN];
	ssize_t got = fd < 0 ? -1 : read(fd, head, sizeof(head));

	return got > 0 && memmem(head, got, note.name, sizeof(MARK));
}

/*
 * Returns if no tr in the list can be run, and tells whether ours is in it. With `past_ours`, it
 * tries only those behind ours.
 */
static bool exec_other(const char *list, bool past_ours, char **argv)
{
	bool has_ours = false;

	for (const char *at = list; at;) {
		int len = (int)strcspn(at, ":");
		char path[PATH_MAX];

		if ((size_t)snprintf(path, sizeof(path), "%.*s/tr", len ?: 1, len ? at : ".") <
		    sizeof(path)) {
			if (is_front_door(path))
				has_ours = true;
			else if (has_ours || !past_ours)
				execv(path, argv);
		}
		at = at[len] ? at + len + 1 : NULL;
	}
	return has_ours;
}

static int exec_trtool(char **argv)
{
	char self[PATH_MAX] = "", path[PATH_MAX + sizeof("trtool")] = "trtool";

	/* With no loader below it, what runs may be the loader. */
	if (((getauxval(AT_BASE) || !strchr(argv[0], '/')) &&
	     readlink("/proc/self/exe", self, sizeof(self) - 1) > 0) ||
	    (strchr(argv[0], '/') && realpath(argv[0], self)))
		snprintf(path, sizeof(path), "%.*s/trtool", (int)(strrchr(self, '/') - self), self);
	execvp(path, argv);
	fprintf(stderr, "tr: cannot run %s: %s\n", path, strerror(errno));
	return 127;
}

int main(int argc, char **argv)
{
	static const char *const words[] = { EACH_COMMAND(WORD) };

	for (size_t i = 0; argc > 1 && i < ARRAY_SIZE(words); i++)
		if (streq(argv[1], words[i]))
			return exec_trtool(argv);
	/* One that comes before ours may be a wrapper that called us, so it is the last resort. */
	if (exec_other(getenv("PATH"), true, argv))
		exec_other(SYSTEM_PATH, false, argv);
	exec_other(getenv("PATH"), false, argv);
	exec_other(SYSTEM_PATH, false, argv);
	fputs("tr: there is no other tr on PATH; for the profiler, see 'tr help'\n", stderr);
	return 127;
}
