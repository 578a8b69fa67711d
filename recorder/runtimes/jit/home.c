#include "recorder/runtimes/jit/home.h"

#include <dirent.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <linux/openat2.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "base/io.h"
#include "base/time_namespace.h"

#define START_TIME_FIELD 22
#define EXIT_CODE_FIELD 52

/* The kernel's struct pidfd_info, which is newer than some of the headers that we build with. */
struct exit_info {
	uint64_t mask, cgroup;
	uint32_t ids[11];
	int32_t exit_code;
};

#define GET_EXIT_INFO _IOWR(0xff, 11, struct exit_info)
#define INFO_EXIT 8

/* The last number on a line of a file in /proc, other than its first. */
static bool read_field(struct path path, const char *label, int base, unsigned long *value)
{
	AUTO(buffer_free) struct buffer text = {};
	const char *line = read_file(path.text, &text) ? strstr(buffer_text(&text), label) : NULL;
	const char *tab = line ? memrchr(line, '\t', 1 + strcspn(line + 1, "\n")) : NULL;

	if (tab)
		*value = strtoul(tab, NULL, base);
	return tab;
}

static bool read_status(uint32_t pid, const char *label, unsigned long *value)
{
	return read_field(path_printf("/proc/%u/status", pid), label, 10, value);
}

static bool is_same_file(const struct stat *a, const struct stat *b)
{
	return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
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

void home_find(struct home *home, uint32_t pid)
{
	AUTO_CLOSE int tmp = open_tmp(pid);
	unsigned long owner, inner_pid = pid;
	struct stat ours, theirs;

	*home = (struct home){ .pid = pid, .owner = (uid_t)-1, .tmp = -1 };
	read_status(pid, "\nNSpid:", &inner_pid);
	if (!read_status(pid, "\nUid:", &owner))
		return;
	home->owner = owner;
	if (tmp < 0 || fstat(tmp, &theirs) != 0)
		return;
	home->inner_pid = inner_pid;
	if (stat("/tmp", &ours) != 0 || !is_same_file(&ours, &theirs))
		home->tmp = take_fd(&tmp);
}

void home_inherit(struct home *home, const struct home *parent)
{
	home->owner = parent->owner;
	if (parent->inner_pid != parent->pid)
		return;
	home->tmp = parent->tmp < 0 ? -1 : fcntl(parent->tmp, F_DUPFD_CLOEXEC, 0);
	if (parent->tmp < 0 || home->tmp >= 0)
		home->inner_pid = home->pid;
}

void home_close(struct home *home)
{
	close_fd(&home->tmp);
}

/* A service may have changed its user since it was first seen. */
static bool is_owner(const struct home *home, uid_t user)
{
	unsigned long now;

	return user == home->owner || (read_status(home->pid, "\nUid:", &now) && user == now);
}

/* With `inode` 0, any will do. */
static int open_own(const struct home *home, int folder, struct path path, uint64_t inode,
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
	else if (!is_owner(home, status.st_uid))
		*why = "belongs to another user than the process";
	else if ((fd = open_regular(path_of_fd(handle).text)) < 0)
		*why = "cannot be opened";
	return fd;
}

int home_open_map(const struct home *home, const char **why)
{
	if (!home->inner_pid)
		return -1;
	return open_own(home, home->tmp,
			path_printf("%sperf-%u.map", home->tmp < 0 ? "/tmp/" : "", home->inner_pid),
			0, why);
}

bool mapping_is_jitdump(const struct mapping *mapping)
{
	return mapping->inode && fnmatch("jit-[0-9]*.dump*", path_base(mapping->name), 0) == 0;
}

int home_open_dump(const struct home *home, const struct mapping *mapping, const char **why)
{
	int fd = open_own(home, AT_FDCWD, path_printf("/proc/%u/root%s", home->pid, mapping->name),
			  mapping->inode, why);

	if (fd < 0)
		fd = open_own(home, AT_FDCWD, path_printf("%s", mapping->name), mapping->inode,
			      why);
	if (fd < 0)
		fd = open_own(home, AT_FDCWD,
			      path_printf("/proc/%u/map_files/%" PRIx64 "-%" PRIx64, home->pid,
					  mapping->range.start, mapping->range.end),
			      mapping->inode, why);
	return fd;
}

static bool read_stat(uint32_t pid, unsigned number, uint64_t *value)
{
	AUTO(buffer_free) struct buffer text = {};
	const char *at;

	if (!read_file(path_printf("/proc/%u/stat", pid).text, &text))
		return false;
	/* The second field is the name, which may hold anything. */
	at = strrchr(buffer_text(&text), ')');
	for (unsigned field = 2; at && field < number; field++)
		at = strchr(at + 1, ' ');
	if (at)
		*value = strtoull(at, NULL, 10);
	return at;
}

uint64_t home_start_time(const struct home *home)
{
	uint64_t ticks, now = monotonic_ns();
	/* /proc goes by our CLOCK_BOOTTIME, which a time namespace may have set either way. */
	uint64_t lead = clock_ns(CLOCK_BOOTTIME) - now;

	if (!read_stat(home->pid, START_TIME_FIELD, &ticks))
		return 0;
	return MAX((int64_t)(ticks * (NS_PER_SECOND / sysconf(_SC_CLK_TCK)) - lead), 1);
}

int home_watch(const struct home *home)
{
	return (int)syscall(SYS_pidfd_open, home->pid, 0);
}

/* /proc has the status until the process is reaped, and from Linux 6.15 a pidfd has it after. */
bool home_was_killed(const struct home *home, int watch)
{
	struct exit_info info = { .mask = INFO_EXIT };
	uint64_t status = 0;

	read_stat(home->pid, EXIT_CODE_FIELD, &status);
	if (ioctl(watch, GET_EXIT_INFO, &info) == 0 && (info.mask & INFO_EXIT))
		status = info.exit_code;
	return WIFSIGNALED(status);
}

int64_t home_clock_offset(const struct home *home)
{
	int64_t offset = monotonic_offset_ns();
	unsigned long parent = 0;

	read_status(home->pid, "\nPPid:", &parent);
	time_namespace_offset((pid_t)home->pid, (pid_t)parent, &offset);
	return offset;
}

/* How the process has that file open; O_RDONLY if it has not. */
static unsigned long open_flags(const struct home *home, int fd)
{
	DIR *folder = opendir(path_printf("/proc/%u/fd", home->pid).text);
	unsigned long flags = O_RDONLY;
	struct stat wanted, status;

	if (!folder)
		return flags;
	for (struct dirent *entry; fstat(fd, &wanted) == 0 && (entry = readdir(folder));)
		if (fstatat(dirfd(folder), entry->d_name, &status, 0) == 0 &&
		    is_same_file(&status, &wanted) &&
		    read_field(path_printf("/proc/%u/fdinfo/%s", home->pid, entry->d_name),
			       "\nflags:", 8, &flags))
			break;
	closedir(folder);
	return flags;
}

bool home_writes(const struct home *home, int fd)
{
	return (open_flags(home, fd) & O_ACCMODE) != O_RDONLY;
}

bool home_overwrites(const struct home *home, int fd)
{
	unsigned long flags = open_flags(home, fd);

	return (flags & O_ACCMODE) != O_RDONLY && !(flags & O_APPEND);
}
