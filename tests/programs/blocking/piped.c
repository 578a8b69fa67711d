/* It blocks in a read from its standard input, which _FORTIFY_SOURCE wraps. */
#include <unistd.h>

#include "spin.h"

KEEP static int request(void)
{
	char byte;

	return read(STDIN_FILENO, &byte, 1) < 0;
}

int main(void)
{
	return request();
}
