/* Blocks below frames of several shapes. Stale frames lie where each has its own. */
#include <alloca.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "spin.h"

static volatile int one = 1;

KEEP void use(volatile char *bytes)
{
	bytes[0] = 0;
}

KEEP void small(int us)
{
	usleep(us);
}

KEEP void decoy(int depth)
{
	if (depth)
		decoy(depth - 1);
}

KEEP void large(int us)
{
	char bytes[1000];

	use(bytes);
	if (!one)
		return;
	for (int i = 0; i < one; i++)
		usleep(us);
	use(bytes);
}

/* Calls with two arguments on the stack, below the frame that the prologue made. */
KEEP void pushes(int us)
{
	syscall(SYS_nanosleep, &(struct timespec){ 0, us * 1000L }, 0, 0, 0, 0, 0, 0);
}

KEEP void grows(int us)
{
	use(alloca(one * 256));
	usleep(us);
}

KEEP void grows_later(int us)
{
	for (int i = 0; i <= one; i++) {
		usleep(us / 2);
		use(alloca(256));
	}
}

int main(void)
{
	void (*const shapes[])(int) = { small, large, pushes, grows, grows_later };

	/* The recorder has to look while it sleeps, and may be kept from that in a round or two. */
	for (int i = 0; i < 6 * 5; i++) {
		decoy(100);
		shapes[i % 5](8000);
	}
	return 0;
}
