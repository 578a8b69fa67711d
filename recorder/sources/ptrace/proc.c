#include "recorder/sources/ptrace/proc.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/uio.h>

#include "base/io.h"

size_t peek(pid_t tid, uint64_t address, void *to, size_t size)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	struct iovec local = { .iov_base = to, .iov_len = size },
		     remote = { .iov_base = (void *)(uintptr_t)address, .iov_len = size };
	ssize_t got = process_vm_readv(tid, &local, 1, &remote, 1, 0);
	AUTO_CLOSE int memory = -1;

	/* Sandboxes that allow ptrace may still lack that call. */
	if (got < 0 && (errno == ENOSYS || errno == EPERM) &&
	    (memory = open(path_printf("/proc/%d/mem", tid).text, O_RDONLY | O_CLOEXEC)) >= 0)
		got = pread(memory, to, size, (off_t)address);
	return MAX(got, 0);
}

bool peek_pair(pid_t tid, uint64_t address, unsigned word, uint64_t pair[2])
{
	pair[0] = pair[1] = 0;
	return peek(tid, address, &pair[0], word) == word &&
	       peek(tid, address + word, &pair[1], word) == word;
}

bool poke(pid_t tid, uint64_t address, const void *from, size_t size)
{
	for (size_t at = 0; at < size; at += sizeof(long)) {
		long value;

		memcpy(&value, (const char *)from + at, sizeof(value));
		if (ptrace(PTRACE_POKETEXT, tid, address + at, value) != 0)
			return false;
	}
	return true;
}

bool proc_reread(int *fd, pid_t pid, pid_t tid, const char *name, char *text, size_t size)
{
	bool is_kept = *fd >= 0;
	ssize_t len;

	if (!is_kept) {
		*fd = open(path_printf("/proc/%d/task/%d/%s", pid, tid, name).text,
			   O_RDONLY | O_CLOEXEC);
		/* The lowest free number is given out, so the upper half stays free. */
		is_kept = *fd < getdtablesize() / 2;
	}
	len = pread(*fd, text, size - 1, 0);
	text[MAX(len, 0)] = '\0';
	if (!is_kept)
		close_fd(fd);
	return len > 0;
}
