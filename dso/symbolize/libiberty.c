/*
 * libiberty's own allocators end the process when memory runs out, which a library must not. These
 * take their place in the link, and end only the demangling.
 */
#include "dso/symbolize/libiberty.h"

#include <setjmp.h>

static _Thread_local jmp_buf out_of_memory;

void *xrealloc(void *old, size_t size)
{
	void *block = realloc(old, size ?: 1);

	if (block)
		return block;
	free(old);
	longjmp(out_of_memory, 1);
}

void *xmalloc(size_t size)
{
	return xrealloc(NULL, size);
}

char *libiberty_demangle(char *(*demangle)(const char *, int), const char *name, int options,
			 bool *failed)
{
	if (!setjmp(out_of_memory))
		return demangle(name, options);
	*failed = true;
	return NULL;
}
