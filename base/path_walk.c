#include "base/path_walk.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/statfs.h>

#include "base/caller.h"

#define MOST_LINKS 40
#define SHARED (S_ISVTX | S_IWOTH)

bool is_planted(int parent, const struct stat *entry)
{
	uid_t user = caller_is_entered() ? caller_get()->uid : geteuid();
	struct stat top, directory;

	if (entry->st_uid == 0 || entry->st_uid == user)
		return false;
	/* In a user namespace, the system's own links may seem to be nobody's. */
	if (stat("/", &top) == 0 && entry->st_uid == top.st_uid)
		return false;
	return user == 0 || fstat(parent, &directory) != 0 ||
	       ((directory.st_mode & SHARED) == SHARED && directory.st_uid != entry->st_uid);
}

bool is_in_proc(int fd)
{
	struct statfs system;

	return fstatfs(fd, &system) == 0 && system.f_type == PROC_SUPER_MAGIC;
}

/* Puts the text of a link in front of `rest`. */
static bool follow(int link, const char *rest, struct path *left)
{
	struct path target = { .text = "" };

	if (readlinkat(link, "", target.text, sizeof(target.text) - 1) <= 0)
		return false;
	*left = path_printf("%s%s", target.text, rest);
	errno = ENAMETOOLONG;
	return left->text[0];
}

int open_parent(const char *path, struct path *name)
{
	AUTO_CLOSE int parent = open(*path == '/' ? "/" : ".", O_PATH | O_CLOEXEC);
	struct path left = path_printf("%s", path);

	if (parent < 0)
		return -1;
	if (!left.text[0]) {
		errno = *path ? ENAMETOOLONG : ENOENT;
		return -1;
	}
	for (unsigned links = 0; links <= MOST_LINKS;) {
		size_t len = strcspn(left.text, "/") ?: 1;
		const char *rest = left.text + len, *after = rest + strspn(rest, "/");
		int flags = O_PATH | O_CLOEXEC | (is_in_proc(parent) ? 0 : O_NOFOLLOW);
		AUTO_CLOSE int next = -1;
		struct stat status;

		*name = path_printf("%.*s", (int)len, left.text);
		/* O_DIRECTORY makes an automounter do its work. */
		if (*after)
			next = openat(parent, name->text, flags | O_DIRECTORY);
		if (next < 0)
			next = openat(parent, name->text, flags);
		if (next < 0 || fstat(next, &status) != 0)
			return errno == ENOENT && !*rest ? take_fd(&parent) : -1;
		if (S_ISLNK(status.st_mode)) {
			if (is_planted(parent, &status)) {
				errno = EPERM;
				return -1;
			}
			if (!follow(next, rest, &left))
				return -1;
			links++;
			continue;
		}
		if (!*after)
			return take_fd(&parent);
		close_fd(&parent);
		parent = take_fd(&next);
		left = path_printf("%s", after);
	}
	errno = ELOOP;
	return -1;
}
