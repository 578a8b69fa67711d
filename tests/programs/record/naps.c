/* naps: computes and waits in turns, and prints how many of the waits were broken. */
#define _GNU_SOURCE
#include <poll.h>
#include <stdio.h>
#include <time.h>

int main(void)
{
	const struct timespec moment = { .tv_nsec = 50000 };
	int broken = 0;

	while (clock() < CLOCKS_PER_SEC / 4) {
		for (volatile int i = 0; i < 20000; i++)
			continue;
		broken += ppoll(NULL, 0, &moment, NULL) != 0;
		broken += nanosleep(&moment, NULL) != 0;
	}
	printf("%d broken\n", broken);
	return 0;
}
