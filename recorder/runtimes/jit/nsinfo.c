#include "recorder/runtimes/jit/nsinfo.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/time_namespace.h"
#include "recorder/process/proc.h"

/* The kernel's struct pidfd_info, which is newer than some of the headers that we build with. */
struct exit_info {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t exit_code;
};

#define GET_EXIT_INFO _IOWR(0xff, 11, struct exit_info)
#define INFO_EXIT 8

static bool read_status(uint32_t pid, const char *label, unsigned long *value)
{
	AUTO(buffer_free) struct buffer status = proc_status((pid_t)pid);

	return proc_status_last(&status, label, value);
}

/* If its /tmp is a symbolic link, that must not lead out of its root. */
static int open_tmp(uint32_t pid)
{
	AUTO_CLOSE int root = open(path_printf("/proc/%u/root", pid).text, O_PATH | O_CLOEXEC);
	struct open_how how = { .flags = O_PATH | O_DIRECTORY | O_CLOEXEC,
				.resolve = RESOLVE_IN_ROOT };
	int tmp = (int)syscall(SYS_openat2, root, "tmp", &how, sizeof(how));

	return tmp >= 0 ? tmp : openat(root, "tmp", (int)how.flags | O_NOFOLLOW);
}

void nsinfo_find(struct jit_nsinfo *nsinfo, uint32_t pid)
{
	AUTO_CLOSE int tmp = open_tmp(pid);
	unsigned long owner, inner_pid = pid;

	*nsinfo = (struct jit_nsinfo){ .pid = pid, .owner = (uid_t)-1, .tmp = -1 };
	read_status(pid, "NSpid", &inner_pid);
	if (!read_status(pid, "Uid", &owner))
		return;
	nsinfo->owner = owner;
	if (tmp < 0)
		return;
	nsinfo->inner_pid = inner_pid;
	if (!file_is_at(tmp, AT_FDCWD, "/tmp"))
		nsinfo->tmp = take_fd(&tmp);
}

void nsinfo_inherit(struct jit_nsinfo *nsinfo, const struct jit_nsinfo *parent)
{
	nsinfo->owner = parent->owner;
	if (parent->inner_pid != parent->pid)
		return;
	nsinfo->tmp = parent->tmp < 0 ? -1 : fcntl(parent->tmp, F_DUPFD_CLOEXEC, 0);
	if (parent->tmp < 0 || nsinfo->tmp >= 0)
		nsinfo->inner_pid = nsinfo->pid;
}

void nsinfo_close(struct jit_nsinfo *nsinfo)
{
	close_fd(&nsinfo->tmp);
}

/* A service may have changed its user since it was first seen. */
static bool is_owner(const struct jit_nsinfo *nsinfo, uid_t user)
{
	unsigned long now;

	return user == nsinfo->owner || (read_status(nsinfo->pid, "Uid", &now) && user == now);
}

/* With `inode` 0, any will do. */
static int open_own(const struct jit_nsinfo *nsinfo, int folder, struct path path, uint64_t inode,
		    const char **why)
{
	AUTO_CLOSE int handle =
		openat(folder, path.text, O_PATH | O_CLOEXEC | (inode ? 0 : O_NOFOLLOW));
	struct stat status;
	int fd = -1;

	if (handle < 0 || fstat(handle, &status) != 0 || (inode && status.st_ino != inode))
		return -1;
	if (!S_ISREG(status.st_mode))
		*why = "is not a regular file";
	else if (!is_owner(nsinfo, status.st_uid))
		*why = "belongs to another user than the process";
	else if ((fd = open_regular(path_of_fd(handle).text)) < 0)
		*why = "cannot be opened";
	return fd;
}

int nsinfo_open_map(const struct jit_nsinfo *nsinfo, const char **why)
{
	if (!nsinfo->inner_pid)
		return -1;
	return open_own(
		nsinfo, nsinfo->tmp,
		path_printf("%sperf-%u.map", nsinfo->tmp < 0 ? "/tmp/" : "", nsinfo->inner_pid), 0,
		why);
}

bool mapping_is_jitdump(const struct mapping *mapping)
{
	return mapping->inode && fnmatch("jit-[0-9]*.dump*", path_base(mapping->name), 0) == 0;
}

int nsinfo_open_dump(const struct jit_nsinfo *nsinfo, const struct mapping *mapping,
		     const char **why)
{
	int fd = open_own(nsinfo, AT_FDCWD,
			  path_printf("/proc/%u/root%s", nsinfo->pid, mapping->name),
			  mapping->inode, why);

	if (fd < 0)
		fd = open_own(nsinfo, AT_FDCWD, path_printf("%s", mapping->name), mapping->inode,
			      why);
	if (fd < 0)
		fd = open_own(nsinfo, AT_FDCWD, proc_map_file(nsinfo->pid, mapping->range),
			      mapping->inode, why);
	return fd;
}

int nsinfo_watch(const struct jit_nsinfo *nsinfo)
{
	return (int)syscall(SYS_pidfd_open, nsinfo->pid, 0);
}

/* /proc has the status until the process is reaped, and from Linux 6.15 a pidfd has it after. */
bool nsinfo_was_killed(const struct jit_nsinfo *nsinfo, int watch)
{
	struct exit_info info = { .mask = INFO_EXIT };
	AUTO(buffer_free) struct buffer text = {};
	uint64_t status = strtoull(proc_stat(nsinfo->pid, 0, STAT_EXIT_CODE, &text), NULL, 10);

	if (ioctl(watch, GET_EXIT_INFO, &info) == 0 && (info.mask & INFO_EXIT))
		status = info.exit_code;
	return WIFSIGNALED(status);
}

int64_t nsinfo_clock_offset(const struct jit_nsinfo *nsinfo)
{
	int64_t offset = monotonic_offset_ns();
	unsigned long parent = 0;

	read_status(nsinfo->pid, "PPid", &parent);
	time_namespace_offset((pid_t)nsinfo->pid, (pid_t)parent, &offset);
	return offset;
}

/* How the process has that file open; O_RDONLY if it has not. */
static unsigned long open_flags(const struct jit_nsinfo *nsinfo, int fd)
{
	AUTO_VEC struct indices fds = {};
	AUTO(buffer_free) struct buffer info = {};

	proc_list(path_printf("/proc/%u/fd", nsinfo->pid), &fds);
	vec_each (each, &fds)
		if (file_is_at(fd, AT_FDCWD,
			       path_printf("/proc/%u/fd/%u", nsinfo->pid, *each).text) &&
		    read_file(path_printf("/proc/%u/fdinfo/%u", nsinfo->pid, *each).text, &info))
			return strtoul(proc_status_field(&info, "flags"), NULL, 8);
	return O_RDONLY;
}

bool nsinfo_writes(const struct jit_nsinfo *nsinfo, int fd)
{
	return (open_flags(nsinfo, fd) & O_ACCMODE) != O_RDONLY;
}

bool nsinfo_overwrites(const struct jit_nsinfo *nsinfo, int fd)
{
	unsigned long flags = open_flags(nsinfo, fd);

	return (flags & O_ACCMODE) != O_RDONLY && !(flags & O_APPEND);
}
