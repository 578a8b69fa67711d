#include "dso/elf/stamp.h"

#include <linux/fs.h>
#include <sys/ioctl.h>

#include "base/io.h"

/* File times come from a clock that ticks with the scheduler, or in whole seconds on some disks. */
#define FINE_TICK_NS (20 * NS_PER_MS)
#define COARSE_TICK_NS (2 * NS_PER_SECOND)

bool stamp_take(int fd, struct stamp *stamp)
{
	/* The request is declared with a long, and file systems store an int. */
	uint32_t generation[2] = {};
	struct stat status;

	if (fstat(fd, &status) != 0)
		return false;
	(void)ioctl(fd, FS_IOC_GETVERSION, generation);
	*stamp = (struct stamp){
		.device = status.st_dev,
		.inode = status.st_ino,
		.generation = generation[0],
		.size = status.st_size,
		.mtime_ns = timespec_ns(status.st_mtim),
		.ctime_ns = timespec_ns(status.st_ctim),
		.links = status.st_nlink,
	};
	return true;
}

bool stamp_holds(int fd, const struct stamp *stamp)
{
	struct stat now;

	if (fstat(fd, &now) != 0 || (uint64_t)now.st_size != stamp->size ||
	    timespec_ns(now.st_mtim) != stamp->mtime_ns)
		return false;
	/* Removing a file, or renaming another over it, moves its ctime too. */
	return timespec_ns(now.st_ctim) == stamp->ctime_ns || (stamp->links && !now.st_nlink);
}

uint64_t stamp_tick_ns(const struct stamp *stamp)
{
	return stamp->ctime_ns % (int64_t)NS_PER_SECOND ? FINE_TICK_NS : COARSE_TICK_NS;
}

bool stamp_is_settled(const struct stamp *stamp)
{
	return stamp->links &&
	       stamp->ctime_ns < (int64_t)(clock_ns(CLOCK_REALTIME) - stamp_tick_ns(stamp));
}
