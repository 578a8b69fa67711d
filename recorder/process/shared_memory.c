#include "recorder/process/shared_memory.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* Out of the way of the numbers that a command's own files would get, should it inherit this. */
#define HIGH_DESCRIPTOR 200

/* Sealed, so that no program can shrink it under us; locked, so that each can see that we live. */
bool shared_memory_create(struct shared_memory *memory, const char *name, size_t size)
{
	AUTO_CLOSE int fd = memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct flock lock = { .l_type = F_WRLCK };
	struct stat status;
	void *at;

	memory->fd = fcntl(fd, F_DUPFD_CLOEXEC, HIGH_DESCRIPTOR);
	if (memory->fd < 0)
		memory->fd = take_fd(&fd);
	close_fd(&fd);
	if (memory->fd < 0 || ftruncate(memory->fd, (off_t)size) != 0 ||
	    fcntl(memory->fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) != 0 ||
	    fcntl(memory->fd, F_SETLK, &lock) != 0 || fstat(memory->fd, &status) != 0)
		return false;
	at = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, memory->fd, 0);
	memory->inode = status.st_ino;
	memory->at = at == MAP_FAILED ? NULL : at;
	memory->size = size;
	return memory->at;
}

void shared_memory_close(struct shared_memory *memory)
{
	if (memory->at)
		munmap(memory->at, memory->size);
	close_fd(&memory->fd);
	*memory = SHARED_MEMORY_INIT;
}
