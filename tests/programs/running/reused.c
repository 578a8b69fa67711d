/* Waits briefly on two FIFOs in turn, each in a function of its own, under one descriptor. */
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROUNDS 400
#define SHARED_FD 20

static int fifos[2], back[2];

#define WAITER(name, index)                                                                        \
	__attribute__((noinline)) static void name(void)                                           \
	{                                                                                          \
		if (dup2(fifos[index], SHARED_FD) < 0 || write(back[1], "", 1) != 1 ||             \
		    read(SHARED_FD, (char[1]){}, 1) != 1)                                          \
			abort();                                                                   \
	}

WAITER(wait_for_first, 0)
WAITER(wait_for_second, 1)

int main(void)
{
	if (mkfifo("first", 0600) || mkfifo("second", 0600) || pipe(back))
		abort();
	fifos[0] = open("first", O_RDWR);
	fifos[1] = open("second", O_RDWR);
	if (!fork()) {
		close(back[1]);
		for (int i = 0; read(back[0], (char[1]){}, 1) == 1; i++)
			if (usleep(i % 41 ? 500 : 20000) || write(fifos[i % 2], "", 1) != 1)
				abort();
		return 0;
	}
	for (int i = 0; i < ROUNDS; i++) {
		wait_for_first();
		wait_for_second();
	}
	return 0;
}
