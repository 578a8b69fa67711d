/* What the file system says of one version of a file. While it stays the same, so do the bytes. */
#pragma once

#include "base/util.h"

struct stamp {
	uint64_t device, inode;
	uint64_t generation; /* 0 where the file system does not tell */
	uint64_t size;
	int64_t mtime_ns, ctime_ns;
	uint64_t links;
};

/* False with errno set. */
bool stamp_take(int fd, struct stamp *stamp);
/* Whether the open file, which had that stamp, has not been written since. */
bool stamp_holds(int fd, const struct stamp *stamp);
/* Changes that are closer together than this may leave the file's times the same. */
uint64_t stamp_tick_ns(const struct stamp *stamp);
/* Whether the file is so old that any change from now on must show in its ctime. */
bool stamp_is_settled(const struct stamp *stamp);
