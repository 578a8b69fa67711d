/*
 * unpacker FILE START LENGTH ENTRY
 *
 * Maps that part of a file, and calls the function at the offset ENTRY of the file. With -DLIBRARY
 * this is a library that needs no relocation.
 */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "spin.h"

#ifdef LIBRARY
static KEEP void leaf(void)
{
	for (volatile long i = 0; i < 30000000; i++)
		continue;
}

KEEP void caller(void)
{
	leaf();
}
#else
int main(int argc, char **argv)
{
	long start = atol(argv[2]);
	char *code = mmap(NULL, atol(argv[3]), PROT_READ | PROT_EXEC, MAP_PRIVATE,
			  open(argv[1], O_RDONLY), start);

	(void)argc;
	((void (*)(void))(code + atol(argv[4]) - start))();
	return 0;
}
#endif
