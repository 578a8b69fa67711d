/* Memory that the recorder shares with programs. It has no name, so nothing is left behind. */
#pragma once

#include "base/util.h"

struct shared_memory {
	int fd;
	uint64_t inode; /* by which a program knows that it has opened the right file */
	void *at;
	size_t size;
};

#define SHARED_MEMORY_INIT ((struct shared_memory){ .fd = -1 })

/* False with errno set. It needs closing whatever the result. */
bool shared_memory_create(struct shared_memory *memory, const char *name, size_t size);
void shared_memory_close(struct shared_memory *memory);
