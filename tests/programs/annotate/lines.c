/* The tests find lines by the words in their comments. */
#include <stdlib.h>

#include "spin.h"

static inline __attribute__((always_inline)) void only_inlined(int ms)
{
	SPIN(ms); /* inner */
}

KEEP void leaf(int ms)
{
	SPIN(ms); /* leaf */
}

KEEP __attribute__((cold)) void rare(void)
{
	SPIN(40);
}

KEEP void work(void (*indirect)(int), int is_rare)
{
	SPIN(160);	  /* heavy */
	SPIN(40);	  /* light */
	only_inlined(60); /* inlines */
	leaf(60);	  /* calls */
	indirect(40);	  /* pointer */
	if (is_rare) {
		rare(); /* cold */
		exit(0);
	}
}

KEEP void descend(int depth)
{
	if (depth)
		descend(depth - 1); /* recurs */
	else
		SPIN(40); /* bottom */
}

int main(int argc, char **argv)
{
	(void)argv;
	only_inlined(40);
	descend(5);
	work(leaf, argc);
}
