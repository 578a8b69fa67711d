/* Pairs of functions that gcc folds. They are too large for it to copy the code back. */
#include <stdio.h>

#define WORK(n)                                                                                    \
	for (int i = 0; i < 100; i++) {                                                            \
		sink += i * (n);                                                                   \
		sink ^= sink * 3;                                                                  \
		if (sink == 77)                                                                    \
			printf("%d %d\n", sink, i);                                                \
		sink |= sink - i;                                                                  \
		sink *= sink + 9;                                                                  \
	}

static volatile int sink;

void idle(void)
{
	WORK(3)
}

void used(void)
{
	WORK(3)
}

void wrapper(void)
{
	idle();
}

static void idle_private(void)
{
	WORK(5)
}

static void used_private(void)
{
	WORK(5)
}

int main(void)
{
	if (sink) {
		idle();
		idle_private();
		idle_private();
	}
	used();
	used_private();
	used_private();
	return 0;
}
