#include "recorder/sources/ptrace/descriptor.h"

#include <fcntl.h>
#include <linux/major.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>
#include <termios.h>

#include "base/io.h"

#define OF_THREAD O_EXCL /* PIDFD_THREAD, since Linux 6.9 */
#define PTMX makedev(TTYAUX_MAJOR, 2)
#define TERMINAL_TICK_NS (100 * NS_PER_MS)

enum {
	MINOR_ZERO = 5,
	MINOR_FULL = 7,
	MINOR_RANDOM = 8,
	MINOR_URANDOM = 9
};

static enum descriptor_kind kind_of_device(dev_t device)
{
	unsigned group = major(device), member = minor(device);

	if (group == MEM_MAJOR && (member == MINOR_ZERO || member == MINOR_FULL ||
				   member == MINOR_RANDOM || member == MINOR_URANDOM))
		return DESCRIPTOR_ENDLESS;
	/* This end of a pseudo-terminal has no settings: those that it shows are the other's. */
	if (device == PTMX)
		return DESCRIPTOR_PIPE;
	if (group == TTY_MAJOR || group == TTYAUX_MAJOR || group == UNIX98_PTY_SLAVE_MAJOR)
		return DESCRIPTOR_TERMINAL;
	return DESCRIPTOR_DRIVER;
}

/* A copy of the descriptor, or -1. */
static int borrow(pid_t pid, pid_t tid, int fd)
{
	AUTO_CLOSE int task = (int)syscall(SYS_pidfd_open, tid, OF_THREAD);

	if (task < 0)
		task = (int)syscall(SYS_pidfd_open, pid, 0);
	return task < 0 ? -1 : (int)syscall(SYS_pidfd_getfd, task, fd, 0);
}

static bool read_socket_settings(int fd, bool is_output, struct descriptor *descriptor)
{
	struct timeval timeout;
	int least;

	if (getsockopt(fd, SOL_SOCKET, is_output ? SO_SNDTIMEO : SO_RCVTIMEO, &timeout,
		       &(socklen_t){ sizeof(timeout) }) != 0 ||
	    getsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &least, &(socklen_t){ sizeof(least) }) != 0)
		return false;
	descriptor->timeout_ns = timespec_ns((struct timespec){
		.tv_sec = MIN(timeout.tv_sec, INT32_MAX), .tv_nsec = timeout.tv_usec * 1000 });
	descriptor->least = least;
	return true;
}

static bool read_terminal_settings(int fd, bool is_output, struct descriptor *descriptor)
{
	struct termios settings;

	if (tcgetattr(fd, &settings) != 0)
		return false;
	if (!is_output && !(settings.c_lflag & ICANON)) {
		descriptor->timeout_ns = settings.c_cc[VTIME] * TERMINAL_TICK_NS;
		descriptor->least = settings.c_cc[VMIN];
	}
	return true;
}

struct descriptor descriptor_inspect(pid_t pid, pid_t tid, int fd, bool is_output)
{
	struct path path = path_printf("/proc/%d/fd/%d", tid, fd);
	struct descriptor descriptor = { .kind = DESCRIPTOR_FILE, .has_settings = true };
	AUTO_CLOSE int copy = -1;
	char protocol[32] = "";
	struct stat file;

	if (stat(path.text, &file) != 0)
		return descriptor;
	if (S_ISFIFO(file.st_mode))
		descriptor.kind = DESCRIPTOR_PIPE;
	if (S_ISCHR(file.st_mode))
		descriptor.kind = kind_of_device(file.st_rdev);
	if (descriptor.kind == DESCRIPTOR_TERMINAL) {
		copy = borrow(pid, tid, fd);
		if (copy < 0)
			copy = open(path.text, O_RDONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC);
		descriptor.has_settings = read_terminal_settings(copy, is_output, &descriptor);
	} else if (S_ISSOCK(file.st_mode)) {
		getxattr(path.text, "system.sockprotoname", protocol, sizeof(protocol) - 1);
		descriptor.is_unix = starts_with(protocol, "UNIX");
		descriptor.kind = strstr(protocol, "TCP") || streq(protocol, "UNIX-STREAM") ?
					  DESCRIPTOR_STREAM :
					  DESCRIPTOR_DATAGRAMS;
		copy = borrow(pid, tid, fd);
		descriptor.has_settings = read_socket_settings(copy, is_output, &descriptor);
	}
	return descriptor;
}
