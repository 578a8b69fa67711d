/* A function whose CFI, given as DIRECTIVES, would take libdw gigabytes to run. */
#include "../capture.h"

#ifndef DIRECTIVES
#define DIRECTIVES ""
#endif

KEEP static void greedy(void)
{
	__asm__ volatile(DIRECTIVES);
	WORK(30);
}

int main(void)
{
	greedy();
	return 0;
}
