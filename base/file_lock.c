#include "base/file_lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <sys/file.h>

void file_lock(int fd)
{
	(void)flock(fd, LOCK_EX | LOCK_NB);
}

void file_unlock(int fd)
{
	(void)flock(fd, LOCK_UN);
}

/* For another user's file, which we may replace and yet not open. */
static bool is_listed_as_locked(const struct stat *status)
{
	AUTO(buffer_free) struct buffer locks = {};
	/* Not the device, which btrfs and overlayfs give differently there. */
	struct path inode = path_printf(":%ju 0 EOF", (uintmax_t)status->st_ino);

	if (!read_file("/proc/locks", &locks))
		return false;
	for (char *rest = (char *)locks.at, *line; (line = strsep(&rest, "\n"));)
		if (strstr(line, " WRITE ") && ends_with(line, inode.text))
			return true;
	return false;
}

static bool is_locked_against(int fd, bool is_exclusive)
{
	int result = flock(fd, (is_exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB);

	/* NFS gives an exclusive lock only to a writer. */
	if (result != 0 && errno == EBADF)
		result = flock(fd, LOCK_SH | LOCK_NB);
	return result != 0 && errno == EWOULDBLOCK;
}

bool file_lock_at(int parent, const char *name, bool is_exclusive, int *fd)
{
	struct stat status;

	*fd = -1;
	while (fstatat(parent, name, &status, AT_SYMLINK_NOFOLLOW) == 0) {
		AUTO_CLOSE int file = -1;

		if (!S_ISREG(status.st_mode))
			return true;
		file = openat(parent, name,
			      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY | O_CLOEXEC);
		if (file < 0 && errno == ENOENT)
			continue;
		if (file < 0 ? is_listed_as_locked(&status) :
			       is_locked_against(file, is_exclusive)) {
			errno = EBUSY;
			return false;
		}
		/* Whoever had the lock before us may have given the name to another file. */
		if (file < 0 || file_is_at(file, parent, name)) {
			*fd = take_fd(&file);
			return true;
		}
	}
	return false;
}
