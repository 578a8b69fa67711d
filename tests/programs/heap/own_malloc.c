/* An allocator that is linked into a program, and never frees. */
#include <string.h>

static _Alignas(16) char arena[64 << 20];
static size_t used;

void *malloc(size_t size)
{
	used += (size + 15) / 16 * 16;
	return arena + sizeof(arena) / 2 - used;
}

void *calloc(size_t count, size_t size)
{
	return malloc(count * size);
}

void *realloc(void *old, size_t size)
{
	return old ? memmove(malloc(size), old, size) : malloc(size);
}

void free(void *block)
{
	(void)block;
}
