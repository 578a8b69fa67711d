/* Takes 2000 page faults in one function, then spends 200 ms reading zeros in another. */
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "../spin.h"

#define PAGES 2000

KEEP static void touch(void)
{
	size_t page = getpagesize();
	volatile char *memory = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE,
				     MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	madvise((void *)memory, PAGES * page, MADV_NOHUGEPAGE);
	for (size_t i = 0; i < PAGES; i++)
		memory[i * page] = 1;
}

KEEP static void read_zeros(void)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	for (double end = thread_ms() + 200; thread_ms() < end;)
		if (read(fd, buffer, sizeof(buffer)) < 0)
			_exit(1);
}

int main(void)
{
	touch();
	read_zeros();
	return 0;
}
