#include "recorder/process/peek.h"

#include <errno.h>
#include <fcntl.h>

static ssize_t peek_by_file(pid_t tid, const struct iovec *parts, size_t count, uint8_t *to)
{
	AUTO_CLOSE int fd = open(path_printf("/proc/%d/mem", tid).text, O_RDONLY | O_CLOEXEC);
	ssize_t done = 0;

	if (fd < 0)
		return -1;
	for (size_t i = 0; i < count; i++) {
		ssize_t got =
			pread(fd, to + done, parts[i].iov_len, (off_t)(uintptr_t)parts[i].iov_base);

		if (got < 0)
			return done ?: -1;
		done += got;
		if ((size_t)got < parts[i].iov_len)
			break;
	}
	return done;
}

ssize_t peek_parts(pid_t tid, const struct iovec *parts, size_t count, void *to)
{
	struct iovec local = { .iov_base = to };
	ssize_t got;

	for (size_t i = 0; i < count; i++)
		local.iov_len += parts[i].iov_len;
	got = process_vm_readv(tid, &local, 1, parts, count, 0);
	/* Sandboxes that allow ptrace may still lack that call. */
	return got < 0 && (errno == ENOSYS || errno == EPERM) ?
		       peek_by_file(tid, parts, count, to) :
		       got;
}

size_t peek(pid_t tid, uint64_t address, void *to, size_t size)
{
	struct iovec part = peek_part(address, size);
	ssize_t got = peek_parts(tid, &part, 1, to);

	return MAX(got, 0);
}
