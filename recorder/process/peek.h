/* Reads another thread's memory, with no file to keep open. */
#pragma once

#include <sys/uio.h>

#include "base/io.h"

static inline struct iovec peek_part(uint64_t address, size_t size)
{
	/* NOLINTNEXTLINE(performance-no-int-to-ptr): it is another process's address. */
	return (struct iovec){ .iov_base = (void *)(uintptr_t)address, .iov_len = size };
}

/*
 * Copies the parts one after the other, up to the first byte that cannot be read. `to` has room for
 * all. Returns how much there was, or -1 with errno.
 */
ssize_t peek_parts(pid_t tid, const struct iovec *parts, size_t count, void *to);
/* Returns how much of it there was. */
size_t peek(pid_t tid, uint64_t address, void *to, size_t size);
