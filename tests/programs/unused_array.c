/* Works below pages of its stack that it never touches, before and after someone else has. */
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

#define SIZE 40000

KEEP void before(const char *array)
{
	size_t page = getpagesize();
	unsigned char is_there[SIZE / 4096];

	do
		SPIN(1);
	while (mincore((char *)array - (uintptr_t)array % page + page, SIZE / page * page,
		       is_there) == 0 &&
	       memchr(is_there, 0, SIZE / page) && thread_ms() < 30000);
}

KEEP void after(void)
{
	SPIN(30);
}

KEEP void outside(void)
{
	char array[SIZE];

	array[0] = 0;
	before(array);
	after();
}

int main(void)
{
	outside();
	return 0;
}
