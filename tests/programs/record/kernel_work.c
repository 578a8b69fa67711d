/* kernel_work MS: takes 2000 page faults in one function, then reads zeros in another. */
#include <fcntl.h>
#include <stdlib.h>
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

KEEP static void read_zeros(double ms)
{
	static char buffer[1 << 20];
	int fd = open("/dev/zero", O_RDONLY);

	REPEAT_FOR (ms)
		if (read(fd, buffer, sizeof(buffer)) < 0)
			_exit(1);
}

int main(int argc, char **argv)
{
	touch();
	read_zeros(strtod(argv[argc - 1], NULL));
	return 0;
}
