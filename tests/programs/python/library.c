/* Native code between Python functions, and below them. */
#include <time.h>

static volatile unsigned long sink;

void work(int milliseconds)
{
	for (clock_t end = clock() + milliseconds * (CLOCKS_PER_SEC / 1000); clock() < end;)
		for (int i = 0; i < 100000; i++)
			sink++;
}

void call_back(void (*function)(void))
{
	function();
	sink++;
}
