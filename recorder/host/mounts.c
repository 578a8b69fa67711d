#include "recorder/host/mounts.h"

#include <fcntl.h>
#include <sys/mman.h>

#include "base/caller.h"
#include "base/io.h"

/* Samples wait in their rings while a file is copied. */
#define LARGEST_COPY (32 * MIB)
#define NO_MOUNT UINT64_MAX

void mounts_read(struct mounts *mounts)
{
	AUTO(buffer_free) struct buffer table = {};

	if (!read_file("/proc/self/mountinfo", &table))
		return;
	for (char *rest = (char *)table.at; rest && *rest;)
		if (!vec_push(&mounts->ids, strtoul(strsep(&rest, "\n"), NULL, 10)))
			return;
}

void mounts_free(struct mounts *mounts)
{
	vec_free(&mounts->ids);
}

/* Linux tells this from 5.8 on. */
static uint64_t mount_of(int fd)
{
	struct statx status;

	if (statx(fd, "", AT_EMPTY_PATH, STATX_MNT_ID, &status) != 0 ||
	    !(status.stx_mask & STATX_MNT_ID))
		return NO_MOUNT;
	return status.stx_mnt_id;
}

static bool is_later(const struct mounts *mounts, uint64_t mount)
{
	vec_each (id, &mounts->ids)
		if (*id == mount)
			return false;
	return mounts->ids.len && mount != NO_MOUNT;
}

/* Unlike a chroot's, the root of a container is not unmounted while anything runs in it. */
static bool is_namespace_root(int root)
{
	char target[2];

	return readlink(path_of_fd(root).text, target, sizeof(target)) == 1;
}

static void swap_for_copy(struct mapped_file *file)
{
	AUTO_CLOSE int copy = memfd_create("copy", MFD_CLOEXEC);
	struct stat status;

	if (copy < 0 || !copy_file(file->fd, copy, file->stamp.size) ||
	    !stamp_holds(file->fd, &file->stamp))
		return;
	/* Under sudo, the mode decides whose store gets it. */
	if (!caller_may_read(file->fd) && fchmod(copy, 0600) != 0)
		return;
	/* And the owner decides which debug files it may ask for. */
	if (fstat(file->fd, &status) == 0)
		(void)!fchown(copy, status.st_uid, status.st_gid);
	close_fd(&file->fd);
	file->fd = take_fd(&copy);
	file->is_copy = true;
}

void mounts_let_go(const struct mounts *mounts, struct mapped_file *file)
{
	uint64_t mount = mount_of(file->fd);

	if (!is_later(mounts, mount) || file->stamp.size > LARGEST_COPY)
		return;
	if (file->root >= 0 && is_namespace_root(file->root)) {
		if (mount_of(file->root) == mount)
			return;
	} else if (file->root >= 0 && is_later(mounts, mount_of(file->root))) {
		close_fd(&file->root);
	}
	swap_for_copy(file);
}
