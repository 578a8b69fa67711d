/* A library for known.c to load. */
#include <stdlib.h>

#include "spin.h"

void give_back(void *block)
{
	free(block);
}

KEEP void *plugin_leaks(size_t size)
{
	return malloc(size);
}
