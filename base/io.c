#include "base/io.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <linux/magic.h>
#include <linux/openat2.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/auxv.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/statfs.h>
#include <sys/syscall.h>

#include "base/caller.h"

#define BLOCK (64 * KIB)
#define HOLLOW_SIZE (1024 * MIB)
#define HOLLOW_RATIO 16

struct path path_printf(const char *format, ...)
{
	struct path path;
	va_list args;

	va_start(args, format);
	if ((size_t)vsnprintf(path.text, sizeof(path.text), format, args) >= sizeof(path.text))
		path.text[0] = '\0';
	va_end(args);
	return path;
}

const char *path_base(const char *path)
{
	const char *slash = strrchr(path, '/');

	return slash ? slash + 1 : path;
}

struct path path_directory(const char *path)
{
	const char *slash = strrchr(path, '/');

	if (!slash)
		return path_printf(".");
	return path_printf("%.*s", slash == path ? 1 : (int)(slash - path), path);
}

bool path_is_same_file(const char *a, const char *b)
{
	struct stat first, second;

	return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
	       first.st_ino == second.st_ino;
}

struct path path_of_program(void)
{
	bool may_be_argument = !getauxval(AT_BASE) && strchr(program_invocation_name, '/');
	struct path path;

	if (!realpath(may_be_argument ? program_invocation_name : "/proc/self/exe", path.text))
		*path.text = '\0';
	return path;
}

struct path path_of_fd(int fd)
{
	return path_printf("/proc/self/fd/%d", fd);
}

struct path path_real(int fd)
{
	struct path path = { .text = "" };

	if (readlink(path_of_fd(fd).text, path.text, sizeof(path.text) - 1) < 0 ||
	    !file_is_at(fd, AT_FDCWD, path.text))
		path.text[0] = '\0';
	return path;
}

bool file_is_at(int fd, int directory, const char *path)
{
	struct stat open, named;

	return fstat(fd, &open) == 0 && fstatat(directory, path, &named, 0) == 0 &&
	       open.st_dev == named.st_dev && open.st_ino == named.st_ino;
}

bool file_is_under(int fd, const char *path)
{
	struct path real = path_real(fd), top;
	const char *rest;

	if (!realpath(path, top.text) || !starts_with(real.text, top.text))
		return false;
	rest = real.text + strlen(top.text);
	return !*rest || *rest == '/' || streq(top.text, "/");
}

bool file_sync(int fd)
{
	return TEMP_FAILURE_RETRY(fsync(fd)) == 0 || errno == EINVAL || errno == ENOSYS ||
	       errno == EOPNOTSUPP;
}

/* These pass for regular, but reading one can block, take what is another's, or never end. */
static bool is_kernel_interface(int fd)
{
	static const uint32_t kinds[] = { PROC_SUPER_MAGIC,   SYSFS_MAGIC,	   DEBUGFS_MAGIC,
					  TRACEFS_MAGIC,      SECURITYFS_MAGIC,	   SELINUX_MAGIC,
					  CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC, BPF_FS_MAGIC,
					  EFIVARFS_MAGIC,     NSFS_MAGIC };
	struct statfs system = {};

	fstatfs(fd, &system);
	for (size_t i = 0; i < ARRAY_SIZE(kinds); i++)
		if ((uint32_t)system.f_type == kinds[i])
			return true;
	return false;
}

static int open_within(int root, const char *path, int flags)
{
	struct open_how how = { .flags = flags, .resolve = RESOLVE_IN_ROOT };
	int fd = -1;

	if (root < 0)
		return open(path, flags);
	/* A rename anywhere on the machine can make the kernel unsure of "..". */
	for (int tries = 0; tries < 8; tries++)
		if ((fd = (int)syscall(SYS_openat2, root, path, &how, sizeof(how))) >= 0 ||
		    errno != EAGAIN)
			break;
	if (fd >= 0 || (errno != ENOSYS && errno != EPERM))
		return fd;
	/* Before Linux 5.6, and under a filter of that age. */
	return openat(root, path + strspn(path, "/"), flags | O_NOFOLLOW);
}

int open_path_in(int root, const char *path)
{
	return open_within(root, path, O_PATH | O_CLOEXEC);
}

int open_regular_in(int root, const char *path)
{
	AUTO_CLOSE int handle = open_path_in(root, path);
	/* O_NONBLOCK: someone's lease on the file must not hold us either. */
	const int flags = O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY;
	struct stat status;
	int fd;

	if (handle < 0 || fstat(handle, &status) != 0)
		return -1;
	if (!S_ISREG(status.st_mode) || is_kernel_interface(handle)) {
		errno = S_ISDIR(status.st_mode) ? EISDIR : EINVAL;
		return -1;
	}
	fd = open(path_of_fd(handle).text, flags);
	if (fd < 0 && errno == ENOENT) /* no /proc */
		fd = open_within(root, path, flags);
	return fd;
}

int open_regular(const char *path)
{
	return open_regular_in(-1, path);
}

static off_t look_ahead(int fd, uint64_t offset, int whence)
{
	off_t position = lseek(fd, 0, SEEK_CUR), found = lseek(fd, (off_t)offset, whence);
	int saved = errno;

	lseek(fd, position, SEEK_SET);
	errno = saved;
	return found;
}

uint64_t file_hole_at(int fd, uint64_t offset)
{
	struct stat status;
	off_t data;

	if (fstat(fd, &status) != 0 || offset >= (uint64_t)status.st_size)
		return 0;
	data = look_ahead(fd, offset, SEEK_DATA);
	if (data < 0 && errno == ENXIO)
		data = status.st_size;
	return data > (off_t)offset ? data - offset : 0;
}

bool file_has_hole(int fd)
{
	off_t hole = look_ahead(fd, 0, SEEK_HOLE);

	return hole >= 0 && file_hole_at(fd, hole);
}

bool file_is_hollow(int fd, const struct stat *status)
{
	/* Some file systems compress, and some count no blocks. */
	return status->st_size >= (off_t)HOLLOW_SIZE &&
	       status->st_blocks * S_BLKSIZE < status->st_size / HOLLOW_RATIO && file_has_hole(fd);
}

int open_scratch(void)
{
	const char *directory = getenv("TMPDIR");
	struct path path =
		path_printf("%s/tr.XXXXXX", directory && *directory ? directory : "/tmp");
	int fd = mkostemp(path.text, O_CLOEXEC);

	if (fd >= 0)
		unlink(path.text);
	return fd;
}

bool scratch_open(int *fd, struct error *err)
{
	*fd = open_scratch();
	return *fd >= 0 || fail_errno(err, "cannot make a temporary file (TMPDIR says where)");
}

void close_all_but(int one, int other)
{
	DIR *folder = opendir("/proc/self/fd");

	if (!folder)
		return;
	for (struct dirent *entry; (entry = readdir(folder));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] != '.' && fd != one && fd != other && fd != dirfd(folder))
			close(fd);
	}
	closedir(folder);
}

static bool make_each(const char *path, mode_t mode)
{
	struct path partial = path_printf("%s", path);

	if (mkdir(path, mode) == 0 || errno == EEXIST)
		return true;
	if (errno != ENOENT || !partial.text[0])
		return false;
	for (char *slash = partial.text; (slash = strchr(slash + 1, '/'));) {
		*slash = '\0';
		if (mkdir(partial.text, mode) != 0 && errno != EEXIST)
			return false;
		*slash = '/';
	}
	return mkdir(path, mode) == 0 || errno == EEXIST;
}

bool make_private_directories(const char *path)
{
	return make_each(path, 0700);
}

bool make_directories(const char *path)
{
	AS_CALLER_IF(caller_has_hand_in(path));

	/* What must be root's has to let the caller through to the files inside. */
	return make_each(path, caller_get() && !caller_is_entered() ? 0711 : 0700);
}

bool write_all(int fd, const void *data, size_t size)
{
	for (size_t done = 0; done < size;) {
		ssize_t wrote = write(fd, (const char *)data + done, size - done);

		if (wrote < 0 && errno != EINTR)
			return false;
		done += MAX(wrote, 0);
	}
	return true;
}

ssize_t read_full(int fd, void *data, size_t size)
{
	size_t done = 0;

	while (done < size) {
		ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)data + done, size - done));

		if (got < 0)
			return -1;
		if (got == 0)
			break;
		done += got;
	}
	return (ssize_t)done;
}

bool read_at(int fd, void *data, size_t size, uint64_t offset)
{
	for (size_t done = 0; done < size;) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(fd, (char *)data + done, size - done, (off_t)(offset + done)));

		if (got == 0)
			errno = ENODATA;
		if (got <= 0)
			return false;
		done += got;
	}
	return true;
}

bool read_file(const char *path, struct buffer *out)
{
	AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC);
	ssize_t got = BLOCK;

	if (fd < 0)
		return false;
	while (got == BLOCK) {
		uint8_t *to = buffer_room(out, BLOCK + 1);

		got = to ? read_full(fd, to, BLOCK) : -1;
		if (got < 0)
			return false;
		to[got] = '\0';
		out->len += got;
	}
	return true;
}

bool read_number(const char *path, long *number)
{
	AUTO(buffer_free) struct buffer file = {};
	char *end;

	if (!read_file(path, &file))
		return false;
	*number = strtol(buffer_text(&file), &end, 10);
	errno = EINVAL;
	return end != buffer_text(&file);
}

struct path boot_id(void)
{
	AUTO(buffer_free) struct buffer file = {};

	return read_file("/proc/sys/kernel/random/boot_id", &file) ?
		       path_printf("%.36s", buffer_text(&file)) :
		       (struct path){ .text = "" };
}

bool copy_part(int from, int to, uint64_t start, uint64_t end)
{
	char block[BLOCK];

	while (start < end) {
		ssize_t got = TEMP_FAILURE_RETRY(
			pread(from, block, MIN(end - start, sizeof(block)), (off_t)start));

		if (got <= 0)
			return got == 0;
		if (!write_all(to, block, got))
			return false;
		start += got;
	}
	return true;
}

bool copy_file(int from, int to, uint64_t size)
{
	off_t done = 0;

	if (ioctl(to, FICLONE, from) == 0)
		return true;
	while ((uint64_t)done < size) {
		ssize_t copied = TEMP_FAILURE_RETRY(sendfile(to, from, &done, size - done));

		/* Not every file system can splice, and none can to a file with O_APPEND. */
		if (copied < 0 && (errno == EINVAL || errno == ENOSYS))
			return copy_part(from, to, done, size);
		if (copied <= 0)
			return copied == 0;
	}
	return true;
}

uint64_t file_skip_hole(int fd)
{
	off_t position = lseek(fd, 0, SEEK_CUR);
	uint64_t hole = position < 0 ? 0 : file_hole_at(fd, position);

	return hole && lseek(fd, (off_t)hole, SEEK_CUR) >= 0 ? hole : 0;
}

static bool can_leave_holes(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 && S_ISREG(status.st_mode) &&
	       !(fcntl(fd, F_GETFL) & O_APPEND) && lseek(fd, 0, SEEK_CUR) >= status.st_size;
}

static bool append_hole(int fd, uint64_t size)
{
	off_t end = lseek(fd, (off_t)size, SEEK_CUR);

	return end >= 0 && ftruncate(fd, end) == 0;
}

bool copy_stream(int from, int to)
{
	bool leaves_holes = can_leave_holes(to);
	char block[BLOCK];
	ssize_t got;

	while ((got = read_full(from, block, sizeof(block))) > 0)
		if (leaves_holes && got == BLOCK && is_all_zero(block, BLOCK) ?
			    !append_hole(to, BLOCK + file_skip_hole(from)) :
			    !write_all(to, block, got))
			return false;
	return got == 0;
}

void raise_file_limit(void)
{
	struct rlimit files;

	if (getrlimit(RLIMIT_NOFILE, &files) == 0)
		setrlimit(RLIMIT_NOFILE, &(struct rlimit){ .rlim_cur = files.rlim_max,
							   .rlim_max = files.rlim_max });
}
