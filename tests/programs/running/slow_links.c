/* Preloaded, it is as if the process lost its CPU whenever it had read one descriptor's link. */
#include <fcntl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

ssize_t readlink(const char *path, char *buf, size_t len)
{
	ssize_t size = syscall(SYS_readlinkat, AT_FDCWD, path, buf, len);

	if (strstr(path, "/fd/20"))
		usleep(700);
	return size;
}
